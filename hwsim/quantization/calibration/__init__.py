"""Chooses each tensor's range from statistics of the float model on text."""
