"""Rewrites of the float network that keep its function, and make it quantize better."""
