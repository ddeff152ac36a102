"""Rounds the weights, given the encodings of the tensors around them."""

from dataclasses import replace

import torch
from torch import Tensor

from hwsim import progress
from hwsim.design import Numerics
from hwsim.design.blocks import Blocks
from hwsim.ir.formats import Format, dot_product_bits
from hwsim.ir.graph import DECODE_STEP, ENCODE, LOGITS
from hwsim.models import network as n
from hwsim.quantization.calibration import clipping
from hwsim.quantization.calibration.ranges import EMBEDDING_SHARE
from hwsim.quantization.calibration.statistics import Statistics, Summary, quietest_row
from hwsim.quantization.fixed_point import at_least, power_of_two_at_least
from hwsim.quantization.gptq import round_with_compensation
from hwsim.quantization.plan import Encoding, Plan, WeightCodes
from hwsim.quantization.weight_scales import block_scales, row_steps
from hwsim.quantization.widths import tied_tables, weight_bits

# Narrower multipliers give only the scales that calibration aligned to them.
FREE_SCALE_MULTIPLIER_BITS = 8
# Above this width, error compensation has nothing left to gain.
_WIDEST_TO_REFINE = 8
# GPTQ's damping. A translation model's calibration text is much like the text that it will read.
# Other models' is shorter and covers less of what they may read, so it is trusted less.
_TRANSLATION_DAMPING, _DAMPING = 0.05, 0.25
# A bias is counted in the weights' steps, which are widened if it would otherwise take more than
# these bits beyond the accumulator's, or in all. Only weights that are next to zero come to that.
_BIAS_EXTRA_BITS = 8
_MOST_BIAS_BITS = 44


def plan_weights(
    network: n.Network, encodings: dict[str, Encoding], statistics: Statistics, numerics: Numerics
) -> Plan:
    weights: dict[str, WeightCodes] = {}
    biases: dict[str, Tensor] = {}
    sources = list(dict.fromkeys(node.inputs[0] for node in network.of_kind(n.Linear)))
    for source in progress.track(sources, "rounding weights", "layer"):
        readers = [node for node in network.readers(source) if isinstance(node, n.Linear)]
        x, summary = encodings[source], statistics[source]
        weights.update(_round_layers(network, readers, encodings, summary, numerics))
        keeps_zero = x.format.signed and summary.has_zero_row()
        for node in readers:
            biases[node.name] = node.bias + node.weight @ x.offset.expand_as(summary.mean)
            if numerics.scheme == "tuned" and not keeps_zero:
                # Bias correction: rounding the weights must not move the mean of the output.
                error = node.weight - weights[node.name].real()
                biases[node.name] += error @ (summary.mean - x.offset)
    tables = {id(node.table): weights[LOGITS] for node in tied_tables(network)}
    for table in network.of_kind(n.Gather):
        if id(table.table) not in tables:
            bits, unit = weight_bits(network, numerics, table), torch.tensor([1 / table.factor])
            costs = torch.ones(table.table.shape[1])
            empty = _grid(table.table, torch.ones(1), costs, unit, torch.zeros(1), bits, numerics)
            tables[id(table.table)] = nearest_codes(table.table, empty)
        weights[table.name] = tables[id(table.table)]
    spreads = {name: summary.variance.sqrt() for name, summary in statistics.items()}
    spreads[LOGITS] = torch.ones(1)
    return Plan(network, encodings, weights, biases, spreads, _zero_token(network))


def nearest_codes(matrix: Tensor, grid: WeightCodes) -> WeightCodes:
    return with_codes(grid, grid.unrounded(matrix).round_().add_(grid.format.zero))


def with_codes(grid: WeightCodes, codes: Tensor) -> WeightCodes:
    storage = torch.int8 if grid.format.bits <= 8 else torch.int16
    codes = codes.clamp(grid.format.lowest, grid.format.highest).to(storage).contiguous()
    return replace(grid, codes=codes)


def _zero_token(network: n.Network) -> int | None:
    """The token, if there is one, whose row was zero before the tied table was centred."""
    for node in tied_tables(network):
        if isinstance(node.offset, Tensor):
            return quietest_row(node.table + node.offset)
    return None


def _round_layers(
    network: n.Network,
    layers: list[n.Linear],
    encodings: dict[str, Encoding],
    summary: Summary,
    numerics: Numerics,
) -> dict[str, WeightCodes]:
    """Round the layers that read one tensor."""
    x = encodings[layers[0].inputs[0]]
    floor = torch.zeros(1)
    if layers[0].name == LOGITS and tied_tables(network):
        floor = EMBEDDING_SHARE * summary.typical(summary.variance)
    grids = []
    for node in layers:
        bits, out = weight_bits(network, numerics, node), encodings[node.name]
        costs = (summary.variance + floor) / x.step.square()
        least_steps = _least_steps(node, x, out, bits, numerics.weight_blocks(bits))
        grids.append(_grid(node.weight, x.step, costs, out.step, least_steps, bits, numerics))
    if numerics.scheme == "uniform" or min(g.format.bits for g in grids) > _WIDEST_TO_REFINE:
        return {
            node.name: nearest_codes(node.weight, g) for node, g in zip(layers, grids, strict=True)
        }

    covariance = summary.covariance[0] + floor * torch.eye(len(summary.mean))
    translates = network.entry_points.keys() == {ENCODE, DECODE_STEP}
    weights = torch.cat([node.weight for node in layers])
    codes = round_with_compensation(
        weights.mul_(x.step).div_(torch.cat([g.step for g in grids])[:, None]),
        torch.cat([g.factors().byte().expand_as(g.codes) for g in grids]),
        torch.cat([torch.full_like(g.step, g.format.highest) for g in grids]),
        covariance / x.step / x.step[:, None],
        _TRANSLATION_DAMPING if translates else _DAMPING,
    )
    parts = codes.split([len(g.codes) for g in grids])
    return {node.name: with_codes(g, c) for node, g, c in zip(layers, grids, parts, strict=True)}


def _least_steps(
    node: n.Linear, x: Encoding, out: Encoding, bits: int, blocks: Blocks | None
) -> Tensor:
    """For each row, the finest step in which its bias can be counted."""
    inputs = node.weight.shape[1]
    bias = (node.bias + node.weight @ x.offset.expand(inputs) - out.offset).abs()
    if node.name == LOGITS:
        bias = bias.clamp(min=1)  # Learning may move it this far.
    if blocks:
        # With MX, both operands have blocks.
        bits += blocks.factor_bits * (2 if blocks.scaling == "exponent" else 1)
    bias_bits = dot_product_bits(x.format, Format(bits), inputs) + _BIAS_EXTRA_BITS
    return bias / 2 ** min(bias_bits, _MOST_BIAS_BITS)


def _grid(
    matrix: Tensor,
    input_step: Tensor,
    column_costs: Tensor,
    unit: Tensor,
    least_steps: Tensor,
    bits: int,
    numerics: Numerics,
) -> WeightCodes:
    """A format and scales, with codes of zero. A multiplier turns each step into `unit`."""
    scaled, blocks = matrix * input_step, numerics.weight_blocks(bits)
    if numerics.scheme == "uniform":
        step, code_format = clipping.best_bounds(*clipping.histogram(scaled), bits)
        step = step.clamp(min=least_steps.max())
    else:
        code_format = Format(bits)
        step = row_steps(scaled, column_costs, code_format, blocks).clamp(min=least_steps)
    if numerics.microscaling and numerics.multiplier_bits >= FREE_SCALE_MULTIPLIER_BITS:
        step = power_of_two_at_least(step)
    else:
        step = at_least(step / unit, numerics.multiplier_bits) * unit
    scales = block_scales(scaled, step, column_costs, code_format, blocks) if blocks else None
    codes = torch.zeros(1, dtype=torch.int8).expand_as(matrix)
    return WeightCodes(codes, code_format, step, input_step, blocks, scales)
