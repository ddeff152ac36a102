"""The cheapest design within a BLEU budget. docs/search.md gives the method."""
