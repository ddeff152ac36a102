"""The whole accelerator. docs/accelerator.md describes it."""

from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.top import Accelerator

__all__ = ["Accelerator", "AcceleratorConfig"]
