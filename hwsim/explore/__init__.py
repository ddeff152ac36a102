"""Exploration of the design space. docs/sweep.md describes its use."""
