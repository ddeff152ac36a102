"""The cheapest design within a budget of quality. docs/search.md gives the method."""
