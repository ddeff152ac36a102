"""Checks of hardware that hwsim did not write: vectors for it, its dumps, and its module."""

from hwsim.crosscheck.comparison import Comparison, compare
from hwsim.crosscheck.module import ModuleCheck, verify_module
from hwsim.crosscheck.vectors import write_vectors

__all__ = ["Comparison", "ModuleCheck", "compare", "verify_module", "write_vectors"]
