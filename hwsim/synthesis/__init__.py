"""Area, timing and energy from synthesis. docs/synthesis.md gives the method.

library -> mapping -> flattening -> timing -> simulator -> power -> asic -> characterization
"""
