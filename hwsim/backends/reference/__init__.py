"""The specification as plain NumPy: one sentence at a time, on 64-bit integers."""
