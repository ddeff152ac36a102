"""Measures a cell library over widths and units, and fits a technology file to it."""
