"""Runs a checkpoint on the accelerator's Verilog, through a compiled Verilator harness."""
