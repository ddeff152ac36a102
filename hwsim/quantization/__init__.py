"""From a float model to an integer checkpoint. docs/quantization.md gives the methods."""

from hwsim.quantization.learning import Learning
from hwsim.quantization.placeholders import outline
from hwsim.quantization.quantizer import quantize

__all__ = ["Learning", "outline", "quantize"]
