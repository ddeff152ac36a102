"""Proofs of the emitted Verilog's arithmetic and handshakes."""
