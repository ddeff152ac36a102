"""Inserts the optional run-time stages that `Numerics` asks for, in front of linear layers."""

import torch

from hwsim.design import Numerics
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.models.forward import hadamard_blocks
from hwsim.quantization.calibration.ranges import equalization
from hwsim.quantization.calibration.statistics import Statistics
from hwsim.quantization.fixed_point import power_of_two_at_least
from hwsim.quantization.widths import tied_tables

# Powers of four, so that normalizing the transform is a shift.
_BLOCKS = (256, 64, 16, 4, 1)


def add_rotations(network: n.Network, statistics: Statistics, numerics: Numerics) -> n.Network:
    """Equalize and then rotate what each sublayer reads from the residual stream."""
    for name in _linear_inputs(network):
        if not isinstance(network.nodes[name], n.Norm | n.Rescale):
            continue
        summary, ones = statistics[name], torch.ones(network.channels[name])
        block = next(size for size in _BLOCKS if len(ones) % size == 0)
        before = ones
        if numerics.scheme == "tuned":
            shape = equalization(network, name, summary, summary.mean, Numerics())
            before = power_of_two_at_least(0.5**0.5 / shape)
        readers = [network.node(reader.name, n.Linear) for reader in network.readers(name)]
        weights = {node.name: hadamard_blocks(node.weight / before, block) for node in readers}
        embeddings = tied_tables(network) if LOGITS in weights else []
        changes = {reader: {"weight": weight} for reader, weight in weights.items()}
        for node in embeddings:
            offset = hadamard_blocks(node.offset / before, block)
            changes[node.name] = {"table": weights[LOGITS], "offset": offset}
        stage = n.Hadamard(f"{name}_rotate", (name,), block, before, ones)
        network = network.changed(changes).with_stage(stage)
        # A tied table is now stored rotated, so its rows are turned back as they are read.
        for rows in (network.readers(node.name)[0].name for node in embeddings):
            network = network.with_stage(n.Hadamard(f"{rows}_rotate", (rows,), block, ones, before))
    return network


def add_token_ranges(network: n.Network) -> n.Network:
    for name in _linear_inputs(network):
        stem = name.removesuffix("_rotate")
        network = network.with_stage(n.TokenRange(f"{stem}_range", (name,)))
    return network


def _linear_inputs(network: n.Network) -> list[str]:
    return list(dict.fromkeys(node.inputs[0] for node in network.of_kind(n.Linear)))
