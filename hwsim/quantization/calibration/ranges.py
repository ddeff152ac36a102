"""Chooses what the codes of each run-time tensor stand for."""

import math

import torch
from torch import Tensor

from hwsim import parallel
from hwsim.design import Numerics
from hwsim.ir.formats import Format
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.quantization import loops
from hwsim.quantization.calibration import clipping
from hwsim.quantization.calibration.statistics import Statistics, Summary
from hwsim.quantization.fixed_point import power_of_two_at_least
from hwsim.quantization.plan import Encoding
from hwsim.quantization.widths import (
    LEAST_STEP_BITS,
    LOGIT_FRACTION_BITS,
    RunTimeRange,
    heads_of,
    is_operand,
    most_token_steps,
    result_formats,
    tied_tables,
    token_step_bits,
)

LN2 = math.log(2)
_ZERO = torch.zeros(1)
# A tied table is also read as an embedding, where every column matters. So each channel of the
# vocabulary projection's input counts as having at least this share of the median variance.
EMBEDDING_SHARE = 0.25
# These were chosen by KL on newstest2013. The strength is above one half because weights, whose
# rounding errors are compensated, bear a poor range better than activations do.
_STRENGTH = 0.75
# Where rotation or blocks keep both operands' outliers in check, they share the imbalance evenly.
_EVEN_STRENGTH = 0.5
_STRENGTH_PER_BIT = 0.1
_QUIETEST_SHARE = 0.4
# A range that is chosen at run time can reach this far beyond the calibration text's peak.
_RANGE_HEADROOM = 2
_AMPLE_BITS = 20
# Pruning leaves tensors, and heads, that are zero or constant. They still need a step that
# multipliers and biases can reach, so each range covers at least the following.
_LEAST_PEAK = 1e-6
_LEAST_SHARE_OF_OFFSET = 2.0**-10
_LEAST_SHARE_OF_LOUDEST_HEAD = 2.0**-10
_LEAST_SHARE_OF_SUM = 2.0**-20
# An activation's table is counted in its input's steps, and its entries reach 0.28.
_LEAST_ACTIVATION_PEAK = 0.25


def choose_encodings(
    network: n.Network, statistics: Statistics, numerics: Numerics
) -> dict[str, Encoding]:
    formats = result_formats(network, numerics)

    def choose(name: str) -> Encoding:
        node, code_format = network.nodes[name], formats[name]
        if isinstance(node, n.Softmax):
            levels = (1 << min(code_format.bits, numerics.exponential_bits)) - 1
            return Encoding(code_format, torch.tensor([1 / levels]), _ZERO)
        if name == LOGITS:
            return Encoding(code_format, torch.tensor([LN2 / 2**LOGIT_FRACTION_BITS]), _ZERO)
        if isinstance(node, n.Scores):
            return _scores(statistics[name], code_format, numerics.table_index_bits)
        if not is_operand(network, name):
            return _wide(network, name, statistics, code_format)
        if isinstance(node, RunTimeRange):
            wide = formats[node.inputs[0]]
            return _ranged(network, node, statistics[name], wide, code_format, numerics)
        return _operand(network, node, statistics[name], code_format, numerics)

    names = [name for name in formats if not isinstance(network.nodes[name], n.Append | n.First)]
    return dict(zip(names, parallel.map(choose, names), strict=True))


def _covering_step(peak: Tensor, code_format: Format) -> Tensor:
    # Formats that can spare them keep two bits for text that exceeds the calibration text.
    headroom = 2.0 ** min(max(code_format.bits - 14, 0) / 2, 2)
    return (peak.max().clamp(min=_LEAST_PEAK) * headroom / code_format.highest).reshape(1)


def _wide(network: n.Network, name: str, statistics: Statistics, code_format: Format) -> Encoding:
    """A power-of-two step, so that a residual addition needs only shifts."""
    peak, before = statistics[name].peak(), torch.ones(1)
    for reader in network.readers(name):
        match reader:
            case n.Hadamard():
                before = reader.before
            case n.Norm():
                peak = peak.clamp(min=reader.epsilon**0.5)
            case n.Activation():
                peak = peak.clamp(min=_LEAST_ACTIVATION_PEAK)
            case n.Add():
                peak = peak.clamp(min=_LEAST_SHARE_OF_SUM * statistics[reader.name].peak().max())
    step = power_of_two_at_least(_covering_step(peak * before, code_format))
    return Encoding(code_format, step / before, _ZERO)


def _scores(summary: Summary, code_format: Format, index_bits: int) -> Encoding:
    step = power_of_two_at_least(_covering_step(summary.peak(), code_format) / LN2)
    return Encoding(code_format, LN2 * step.clamp(2.0**-index_bits, 1), _ZERO)


def _channels(
    network: n.Network, node: n.Node, summary: Summary, signed: bool, numerics: Numerics
) -> tuple[Tensor, Tensor, float]:
    """An operand's offset and relative step by channel, and the least that its range covers."""
    ones = torch.ones_like(summary.mean)
    offset, shape = torch.zeros_like(ones), ones
    if numerics.scheme == "tuned" and isinstance(network.readers(node.name)[0], n.Linear):
        made_by = network.nodes[node.inputs[0]] if isinstance(node, RunTimeRange) else node
        # ReLU's zeros must stay exact, and a context has no bias; its values are centred instead.
        if signed and not isinstance(made_by, n.Context) and not summary.has_zero_row():
            if isinstance(node, RunTimeRange):
                offset = summary.centre if len(summary.centre) else summary.mean
            else:
                offset = (summary.lowest + summary.highest) / 2
        shape = equalization(network, node.name, summary, offset, numerics)
    least_peak = max(_LEAST_PEAK, _LEAST_SHARE_OF_OFFSET * float((offset / shape).abs().max()))
    return offset, shape, least_peak


def _ranged(
    network: n.Network,
    node: RunTimeRange,
    summary: Summary,
    wide: Format,
    narrow: Format,
    numerics: Numerics,
) -> Encoding:
    """The finest step of an operand that gets a coarser one at run time, where it needs to."""
    offset, shape, least_peak = _channels(network, node, summary, wide.signed, numerics)
    peak = (summary.peak(offset) / shape).max().clamp(min=least_peak)
    if isinstance(node, n.BlockRange):
        step = power_of_two_at_least(_RANGE_HEADROOM**0.5 * peak / wide.highest)
        return Encoding(narrow, step * shape, offset)
    steps = most_token_steps(wide.bits, narrow.bits, (1 << numerics.step_bits) - 1)
    step_bits = token_step_bits(wide, narrow, numerics)
    # A wider step gives half of its further bits to headroom, if the input's width can spare them.
    further_bits = min(numerics.step_bits - LEAST_STEP_BITS, max(wide.bits - _AMPLE_BITS, 0))
    headroom = _RANGE_HEADROOM * 2 ** (further_bits / 2)
    step = headroom * peak / (narrow.highest * steps)
    coverage = min(1.0, 0.65 + 0.05 * narrow.bits) if narrow.signed else 1.0
    return Encoding(narrow, step * shape, offset, coverage, most_steps=(1 << step_bits) - 1)


def _operand(
    network: n.Network, node: n.Node, summary: Summary, code_format: Format, numerics: Numerics
) -> Encoding:
    offset, shape, least_peak = _channels(network, node, summary, code_format.signed, numerics)
    least_step = least_peak / code_format.highest
    reader, ones = network.readers(node.name)[0], torch.ones_like(shape)
    if numerics.scheme == "tuned" and isinstance(reader, n.Scores | n.Context):
        heads = heads_of(network, node.name, reader)
        histograms = clipping.activation_histograms(summary, offset, ones, heads)
        step = torch.stack([clipping.best_step(*each, code_format) for each in histograms])
        step = step.clamp(min=max(least_step, _LEAST_SHARE_OF_LOUDEST_HEAD * float(step.max())))
        return Encoding(code_format, step.repeat_interleave(len(ones) // heads), _ZERO)
    [histogram] = clipping.activation_histograms(summary, offset, shape)
    if numerics.scheme == "uniform" and code_format.signed:
        step, code_format = clipping.best_bounds(*histogram, code_format.bits)
        return Encoding(code_format, step.clamp(min=least_step).reshape(1), _ZERO)
    step = clipping.best_step(*histogram, code_format).clamp(min=least_step).reshape(1)
    if numerics.scheme == "tuned":
        step = step * shape
    # Zero stays on the grid, since most of an activation function's results are close to it.
    return Encoding(code_format, step, (offset / step).round() * step if offset.any() else _ZERO)


def equalization(
    network: n.Network, name: str, summary: Summary, offset: Tensor, numerics: Numerics
) -> Tensor:
    """Each channel's relative step.

    A channel that is large, or that is read by small weights, gets a coarse step. That moves range
    from the activations to the weights, further when the weights have more bits to spare.
    """
    readers = [reader for reader in network.readers(name) if isinstance(reader, n.Linear)]
    squares = [loops.moments([reader.weight], _ZERO).squares for reader in readers]
    # Readers differ in scale for reasons that do not bear on how much their errors matter.
    weight_size = torch.stack([s / s.mean().clamp(min=1e-30) for s in squares]).mean(0).sqrt()
    weight_size = weight_size.clamp(min=0.01)
    size = summary.peak(offset)
    if readers[0].name == LOGITS and tied_tables(network):
        size = torch.maximum(size, EMBEDDING_SHARE**0.5 * summary.typical(size))
    # A channel that the calibration text hardly stirred may still be stirred by other text.
    size = torch.maximum(size, _QUIETEST_SHARE * (size * weight_size).median() / weight_size)
    weight_bits, activation_bits = numerics.operand_bits(readers[0].name)
    # A rare token can drive any neuron as far as the loudest. Above 12 bits there is room for that.
    least_share = max(1e-3, 4.0 ** (activation_bits - 17))
    size = size.clamp(min=max(least_share * float(size.max()), 1e-12))
    strength = _EVEN_STRENGTH if numerics.hidden_rotation or numerics.microscaling else _STRENGTH
    strength = min(max(strength + _STRENGTH_PER_BIT * (weight_bits - activation_bits), 0.25), 1)
    shape = size**strength / weight_size ** (1 - strength)
    return shape / shape.median()
