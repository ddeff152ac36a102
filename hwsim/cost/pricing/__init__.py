"""Counts times a technology's prices: energy, area and clock rate."""
