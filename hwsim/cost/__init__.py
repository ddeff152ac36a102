"""Memory, cycles and energy. docs/cost.md gives the method.

Counting (`layout`, `roofline`) yields an `Activity`, and knows no technology. Pricing (`energy`)
reads an `Activity`, and knows no graph.
"""

from hwsim.cost.estimation import Estimate, estimate, estimate_config

__all__ = ["Estimate", "estimate", "estimate_config"]
