"""Amaranth generators for a fixed-point Transformer accelerator and its units."""

from hwsim_rtl.array import ArrayConfig, MacArray
from hwsim_rtl.requantizer import RequantizerConfig
from hwsim_rtl.verilog import Verilog, emit

__all__ = ["ArrayConfig", "MacArray", "RequantizerConfig", "Verilog", "emit"]
