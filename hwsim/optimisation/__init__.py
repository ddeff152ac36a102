"""The cheapest design within a BLEU budget. docs/search.md gives the method."""

from hwsim.optimisation.searching import search

__all__ = ["search"]
