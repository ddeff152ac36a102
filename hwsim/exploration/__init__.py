"""Exploration of the design space. docs/sweep.md describes its use."""

from hwsim.exploration.sweeping import sweep

__all__ = ["sweep"]
