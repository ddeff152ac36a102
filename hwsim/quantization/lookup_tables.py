"""The look-up tables of softmax and of the smooth activations."""

import torch
from torch import Tensor

from hwsim.models.forward import activate
from hwsim.models.network import ActivationFunction
from hwsim.quantization.widths import exponential_shift, table_knots


def exponentials(index_bits: int, entry_bits: int, probability_bits: int) -> tuple[Tensor, int]:
    """One octave of 2^-x, and the shift that takes its first entry to the largest probability."""
    table_shift = exponential_shift(entry_bits, probability_bits)
    largest = ((1 << min(entry_bits, probability_bits)) - 1) << table_shift
    fractions = torch.arange(1 << index_bits, dtype=torch.float64) / (1 << index_bits)
    return (largest * 2**-fractions).round(), table_shift


def relu_residual_table(
    function: ActivationFunction, step_exponent: int, index_bits: int
) -> tuple[Tensor, int]:
    """ReLU less the function, for inputs in steps of 2^step_exponent, and the knots' spacing."""
    knots, segment_shift = _knots(function, step_exponent, index_bits)
    table = (-activate(function, -knots) / 2.0**step_exponent).round()
    table[-1] = 0
    return table, segment_shift


def tanh_residual_table(height: int, step_exponent: int, index_bits: int) -> tuple[Tensor, int]:
    """The same for 1 less tanh, in units of `1 / height`."""
    knots, segment_shift = _knots("tanh", step_exponent, index_bits)
    table = (height * (1 - knots.tanh())).round()
    table[-1] = 0
    return table, segment_shift


def _knots(function: ActivationFunction, step_exponent: int, index_bits: int) -> tuple[Tensor, int]:
    count, segment_shift = table_knots(function, step_exponent, index_bits)
    codes = torch.arange(count, dtype=torch.float64) * (1 << segment_shift)
    return codes * 2.0**step_exponent, segment_shift
