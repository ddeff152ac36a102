"""Proofs of the emitted Verilog's arithmetic and handshakes."""

from hwsim.formal.check import prove
from hwsim.formal.outcome import Counterexample, FormalCheck, Proof

__all__ = ["Counterexample", "FormalCheck", "Proof", "prove"]
