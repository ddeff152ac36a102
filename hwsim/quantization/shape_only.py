"""An integer graph from a config alone, for costing a model before it is trained."""

from pathlib import Path

import torch
from torch import Tensor

from hwsim.design import Numerics
from hwsim.ir.formats import Format
from hwsim.ir.graph import Graph
from hwsim.models import network as n
from hwsim.models.loading import Model, model_without_weights
from hwsim.quantization.calibration.alignment import align_steps
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.calibration.statistics import Statistics, Summary
from hwsim.quantization.lowering import lower
from hwsim.quantization.plan import Plan, WeightCodes
from hwsim.quantization.recipes import for_model
from hwsim.quantization.transforms.runtime_stages import add_ranges, add_rotations
from hwsim.quantization.widths import tied_tables, weight_bits


def shape_only_graph(model: str | Path, numerics: Numerics) -> Graph:
    """`stand_in_graph` of the model that a config describes."""
    return stand_in_graph(model_without_weights(model), numerics)


def stand_in_graph(bare: Model, numerics: Numerics) -> Graph:
    """The graph that `quantize` would give, with exact shapes and formats and stand-in constants.

    Its weights take no memory, and its scales are those of tensors of ordinary size.
    """
    generator = torch.Generator().manual_seed(0)
    numerics = for_model(numerics, bare)
    network = _stand_in(bare.network, numerics, generator)
    if numerics.runtime_rotation or numerics.hidden_rotation:
        network = add_rotations(network, _statistics(network, generator), numerics)
    network = add_ranges(network, numerics)
    statistics = _statistics(network, generator)
    encodings = align_steps(network, choose_encodings(network, statistics, numerics), numerics)

    tuned = numerics.scheme == "tuned"
    by_matrix: dict[int, WeightCodes] = {}
    weights: dict[str, WeightCodes] = {}
    biases: dict[str, Tensor] = {}
    for name, matrix in _matrices(bare.network).items():
        node = network.nodes[name]
        assert isinstance(node, n.Linear | n.Gather)
        input_step = torch.ones(1)
        if isinstance(node, n.Linear):
            input_step = encodings[node.inputs[0]].step
            biases[name] = _ordinary(len(matrix), generator)
            if not tuned and not node.has_bias:
                biases[name].zero_()
        if id(matrix) not in by_matrix:
            bits = weight_bits(network, numerics, node)
            steps = _ordinary(len(matrix) if tuned else 1, generator) / 2**bits / 8
            by_matrix[id(matrix)] = _zero_codes(matrix.shape, bits, steps, input_step, numerics)
        weights[name] = by_matrix[id(matrix)]
    return lower(Plan(network, encodings, weights, biases, {}), numerics)[0]


def _ordinary(length: int, generator: torch.Generator) -> Tensor:
    return 1 + torch.rand(length, generator=generator)


def _matrices(network: n.Network) -> dict[str, Tensor]:
    """The weights come first, since a tied table takes its steps from the projection."""
    weights = {node.name: node.weight for node in network.of_kind(n.Linear)}
    return weights | {node.name: node.table for node in network.of_kind(n.Gather)}


def _stand_in(bare: n.Network, numerics: Numerics, generator: torch.Generator) -> n.Network:
    """The network with values, and with one row in place of each matrix."""
    matrices = {id(matrix) for matrix in _matrices(bare).values()}

    def filled(tensor: Tensor) -> Tensor:
        row = _ordinary(tensor.shape[-1], generator)
        if id(tensor) in matrices:
            return row[None]
        return row.expand(tensor.shape) if tensor.is_meta else tensor

    network = bare.mapped(filled)
    for layer in network.nodes.values():
        if isinstance(layer, n.Linear | n.Norm) and not layer.has_bias:
            layer.bias.zero_()
    if numerics.scheme != "tuned":
        return network
    # These are the constants that centring and balancing add.
    keys = [network.producers(scores)[1] for scores in network.of_kind(n.Scores)]
    centred = [node.name for node in tied_tables(network)]
    centred += [name for name in keys if isinstance(network.nodes[name], n.Rotary)]
    changes = {name: {"offset": _ordinary(network.channels[name], generator)} for name in centred}
    for node in network.of_kind(n.Rotary):
        exponents = torch.randint(2, (network.channels[node.name],), generator=generator)
        changes.setdefault(node.name, {})["after"] = exponents.exp2()
    return network.changed(changes)


def _zero_codes(
    shape: torch.Size, bits: int, steps: Tensor, input_step: Tensor, numerics: Numerics
) -> WeightCodes:
    codes = torch.zeros(1, dtype=torch.int8 if bits <= 8 else torch.int16).expand(shape)
    blocks, scales = numerics.weight_blocks(bits), None
    if blocks:
        scales = torch.ones(1, dtype=torch.int8).expand(shape[0], blocks.per_row(shape[1]))
        steps = steps / 2**blocks.factor_bits
    return WeightCodes(codes, Format(bits), steps * input_step.mean(), input_step, blocks, scales)


def _statistics(network: n.Network, generator: torch.Generator) -> Statistics:
    def summary(channels: int) -> Summary:
        # Few distinct values make short histograms.
        x = (torch.randn(4, channels, generator=generator) * 8).round() / 4
        rows = torch.tensor(len(x))
        moments = (x.mean(0), x.var(0), x.amin(0), x.amax(0), torch.empty(0))
        return Summary(rows, *moments, x, torch.ones(len(x)), torch.ones(channels))

    by_width = {channels: summary(channels) for channels in sorted(set(network.channels.values()))}
    return {name: by_width[channels] for name, channels in network.channels.items()}
