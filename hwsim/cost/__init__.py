"""Memory, cycles and energy. docs/cost.md gives the method.

`counting` knows no technology. `pricing` reads its counts, and knows no graph.
"""
