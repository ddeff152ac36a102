"""What `generate` writes: the Verilog, and the files that go with it."""
