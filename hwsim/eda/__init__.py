"""Runs the outside tools: Yosys and the Verilog simulators."""
