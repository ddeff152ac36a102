"""Checks of hardware against the golden model: ours by simulation and proof, and the user's own."""
