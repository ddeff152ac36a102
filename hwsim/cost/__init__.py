"""Memory, cycles and energy. docs/cost.md gives the method.

Counting yields `Work` (in `arithmetic`) and `Timing` (in `compiled`, or for the float model in
`roofline`), and knows no technology. Pricing (`energy`) reads those counts, and knows no graph.
"""
