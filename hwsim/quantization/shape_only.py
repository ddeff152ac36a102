"""An integer graph from a config alone, for costing a model before it is trained."""

from pathlib import Path

import torch
from torch import Tensor

from hwsim.design import Numerics
from hwsim.ir.formats import Format
from hwsim.ir.graph import LOGITS, Graph
from hwsim.models import network as n
from hwsim.models.loading import network_without_weights
from hwsim.quantization.calibration.alignment import align_steps
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.calibration.statistics import Statistics, Summary
from hwsim.quantization.lowering import lower
from hwsim.quantization.plan import Plan, WeightCodes
from hwsim.quantization.transforms.runtime_stages import add_rotations, add_token_ranges
from hwsim.quantization.widths import tied_tables, weight_bits


def shape_only_graph(model: str | Path, numerics: Numerics) -> Graph:
    """The graph that `quantize` would give, with exact shapes and formats and stand-in constants.

    Its weights take no memory, and its scales are those of tensors of ordinary size.
    """
    generator = torch.Generator().manual_seed(0)

    def ordinary(*shape: int) -> Tensor:
        return 1 + torch.rand(shape, generator=generator)

    network = network_without_weights(model)
    shapes = {node.name: node.weight.shape for node in network.of_kind(n.Linear)}
    shapes |= {node.name: node.table.shape for node in network.of_kind(n.Gather)}

    # Each matrix repeats one row, so it takes no memory.
    network = network.mapped(lambda tensor: ordinary(tensor.shape[-1]).expand(tensor.shape))
    for layer in network.nodes.values():
        if isinstance(layer, n.Linear | n.Norm) and not layer.has_bias:
            layer.bias.zero_()
    tuned = numerics.scheme == "tuned"
    if tuned:
        for table in tied_tables(network):
            network = network.changed({table.name: {"offset": ordinary(table.table.shape[1])}})
    if numerics.runtime_rotation:
        network = add_rotations(network, _statistics(network, generator), numerics)
    if numerics.token_ranges:
        network = add_token_ranges(network)
    statistics = _statistics(network, generator)
    encodings = align_steps(network, choose_encodings(network, statistics, numerics), numerics)

    by_matrix: dict[int, WeightCodes] = {}
    weights: dict[str, WeightCodes] = {}
    biases: dict[str, Tensor] = {}
    holders: list[n.Linear | n.Gather] = [*network.of_kind(n.Linear), *network.of_kind(n.Gather)]
    for node in holders:
        rows, bits = shapes[node.name][0], weight_bits(network, numerics, node)
        codes = torch.zeros(1, dtype=torch.int8 if bits <= 8 else torch.int16)
        step = (ordinary(rows) if tuned else ordinary(1)) / 2**bits / 8
        input_step = torch.ones(1)
        if isinstance(node, n.Linear):
            input_step = encodings[node.inputs[0]].step
            biases[node.name] = ordinary(rows)
            if not tuned and not node.has_bias:
                biases[node.name].zero_()
        fresh = WeightCodes(
            codes.expand(shapes[node.name]), Format(bits), step * input_step.mean(), input_step
        )
        matrix = node.weight if isinstance(node, n.Linear) else node.table
        if node in tied_tables(network):
            weights[node.name] = weights[LOGITS]
        else:
            weights[node.name] = by_matrix.setdefault(id(matrix), fresh)
    return lower(Plan(network, encodings, weights, biases, {}), numerics)[0]


def _statistics(network: n.Network, generator: torch.Generator) -> Statistics:
    def summary(channels: int) -> Summary:
        x = torch.randn(16, channels, generator=generator) * 2
        rows = torch.tensor(len(x))
        moments = (x.mean(0), x.var(0), x.amin(0), x.amax(0), torch.empty(0))
        return Summary(rows, *moments, x, torch.ones(len(x)), torch.ones(channels))

    return {name: summary(channels) for name, channels in network.channels.items()}
