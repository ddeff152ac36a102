"""Rounds the weights, given the encodings of the tensors around them."""

from dataclasses import replace

import torch
from torch import Tensor

from hwsim import parallel, progress
from hwsim.design import Numerics
from hwsim.design.blocks import Blocks
from hwsim.ir.formats import Format, dot_product_bits
from hwsim.ir.graph import DECODE_STEP, ENCODE, LOGITS
from hwsim.models import network as n
from hwsim.quantization.calibration import clipping
from hwsim.quantization.calibration.ranges import EMBEDDING_SHARE
from hwsim.quantization.calibration.statistics import Statistics, Summary, quietest_row
from hwsim.quantization.fixed_point import at_least, power_of_two_at_least
from hwsim.quantization.gptq import error_feedback, round_with_compensation
from hwsim.quantization.plan import Encoding, Plan, WeightCodes, row_chunks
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


@parallel.cores()
def plan_weights(
    network: n.Network, encodings: dict[str, Encoding], statistics: Statistics, numerics: Numerics
) -> Plan:
    groups: dict[str, list[n.Linear]] = {}
    for node in network.of_kind(n.Linear):
        groups.setdefault(node.inputs[0], []).append(node)

    def rounded(layers: list[n.Linear]) -> tuple[dict[str, WeightCodes], dict[str, Tensor]]:
        x, summary = encodings[layers[0].inputs[0]], statistics[layers[0].inputs[0]]
        codes = _round_layers(network, layers, encodings, summary, numerics)
        keeps_zero = x.format.signed and summary.has_zero_row()
        if numerics.scheme == "tuned" and not keeps_zero:
            corrected = (_corrected_bias(node, codes[node.name], x, summary) for node in layers)
        else:
            corrected = (_centred_bias(node, x) for node in layers)
        return codes, dict(zip(codes, corrected, strict=True))

    weights: dict[str, WeightCodes] = {}
    biases: dict[str, Tensor] = {}
    # The largest go first, so that no core is left alone with one at the end.
    ordered = sorted(groups.values(), key=lambda layers: -sum(x.weight.numel() for x in layers))
    with progress.bar("rounding weights", len(ordered), "layer") as bar:
        for codes, corrected in parallel.map(rounded, ordered):
            weights |= codes
            biases |= corrected
            bar.update()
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
    codes, form = torch.empty(matrix.shape, dtype=_storage(grid.format)), grid.format
    for rows in row_chunks(matrix):
        nearest = grid.unrounded(matrix, rows).round_().add_(form.zero)
        codes[rows] = nearest.clamp_(form.lowest, form.highest)
    return replace(grid, codes=codes)


def with_codes(grid: WeightCodes, codes: Tensor) -> WeightCodes:
    codes = codes.clamp(grid.format.lowest, grid.format.highest)
    return replace(grid, codes=codes.to(_storage(grid.format)).contiguous())


def _storage(code_format: Format) -> torch.dtype:
    return torch.int8 if code_format.bits <= 8 else torch.int16


def _centred_bias(node: n.Linear, x: Encoding) -> Tensor:
    """It adds back what centring takes from the input."""
    if not x.offset.any():
        return node.bias
    return node.bias + node.weight @ x.offset.expand(node.weight.shape[1])


def _corrected_bias(node: n.Linear, weights: WeightCodes, x: Encoding, summary: Summary) -> Tensor:
    """Bias correction: rounding the weights must not move the mean of the output."""
    centred_mean = summary.mean - x.offset
    drifts = [
        weights.real(rows).sub_(node.weight[rows]) @ centred_mean
        for rows in row_chunks(node.weight)
    ]
    return _centred_bias(node, x) - torch.cat(drifts)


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

    translates = network.entry_points.keys() == {ENCODE, DECODE_STEP}
    damping = _TRANSLATION_DAMPING if translates else _DAMPING
    feedback = error_feedback(summary.covariance()[0], floor, x.step, damping)
    return {
        node.name: with_codes(grid, round_with_compensation(node.weight, grid, feedback))
        for node, grid in zip(layers, grids, strict=True)
    }


def _least_steps(
    node: n.Linear, x: Encoding, out: Encoding, bits: int, blocks: Blocks | None
) -> Tensor:
    """For each row, the finest step in which its bias can be counted."""
    inputs = node.weight.shape[1]
    bias = (_centred_bias(node, x) - out.offset).abs()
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
    blocks = numerics.weight_blocks(bits)
    if numerics.scheme == "uniform":
        step, code_format = clipping.best_bounds(*clipping.histogram(matrix * input_step), bits)
        step = step.clamp(min=least_steps.max())
    else:
        code_format = Format(bits)
        step = row_steps(matrix, input_step, column_costs, code_format, blocks)
        step = step.clamp(min=least_steps)
    if numerics.microscaling and numerics.multiplier_bits >= FREE_SCALE_MULTIPLIER_BITS:
        step = power_of_two_at_least(step)
    else:
        step = at_least(step / unit, numerics.multiplier_bits) * unit
    codes = torch.zeros(1, dtype=torch.int8).expand_as(matrix)
    grid = WeightCodes(codes, code_format, step, input_step)
    if blocks is None:
        return grid
    return replace(
        grid, blocks=blocks, block_scales=block_scales(matrix, grid, column_costs, blocks)
    )
