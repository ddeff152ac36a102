"""From a float model to an integer checkpoint. docs/quantization.md gives the methods."""
