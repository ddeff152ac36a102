"""Verilog for a design, and its check against the golden model."""

from hwsim.hardware.check import Mismatch, RtlCheck, verify
from hwsim.hardware.folder import generate
from hwsim.hardware.simulators import require_simulator

__all__ = ["Mismatch", "RtlCheck", "generate", "require_simulator", "verify"]
