"""Amaranth generators for a fixed-point Transformer accelerator and its units."""

from hwsim_rtl.accelerator import Accelerator, AcceleratorConfig
from hwsim_rtl.array import MacArray
from hwsim_rtl.array_config import ArrayConfig
from hwsim_rtl.blocks import BlockConfig
from hwsim_rtl.requantizer import RequantizerConfig
from hwsim_rtl.verilog import Verilog, emit

__all__ = [
    "Accelerator",
    "AcceleratorConfig",
    "ArrayConfig",
    "BlockConfig",
    "MacArray",
    "RequantizerConfig",
    "Verilog",
    "emit",
]
