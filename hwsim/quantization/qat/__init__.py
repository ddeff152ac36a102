"""Quantization-aware training: learning ranges and weights from the float model."""
