"""From a design to the parameters and the Verilog of a top level."""
