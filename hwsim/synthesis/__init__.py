"""Area, timing and energy from synthesis. docs/synthesis.md gives the method.

library -> mapping -> flattening -> timing -> simulator -> power -> asic -> characterisation
"""

from hwsim.synthesis.characterisation import characterise
from hwsim.synthesis.synthesizing import synthesize

__all__ = ["characterise", "synthesize"]
