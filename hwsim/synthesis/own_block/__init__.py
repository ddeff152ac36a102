"""`synth --verilog`: a user's own block as gates, beside ours."""
