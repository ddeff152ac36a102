"""Inserts the optional run-time stages that `Numerics` asks for, in front of linear layers."""

from typing import Any

import torch

from hwsim.design import Numerics
from hwsim.design.blocks import MX_BLOCK
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.models.forward import hadamard_blocks
from hwsim.quantization.calibration.ranges import equalization
from hwsim.quantization.calibration.statistics import Statistics
from hwsim.quantization.fixed_point import power_of_two_at_least
from hwsim.quantization.widths import tied_tables

# Powers of four, so that normalizing the transform is a shift.
_BLOCKS = (256, 64, 16, 4, 1)
# With hidden rotation most of the network's tensors are rotated, so the blocks are kept cheap.
_LARGEST_HIDDEN_BLOCK = 64


def add_rotations(network: n.Network, statistics: Statistics, numerics: Numerics) -> n.Network:
    """Rotate what linear layers read. `tuned` first equalizes it, by its `statistics`."""
    changes: dict[str, dict[str, Any]] = {}
    stages: list[n.Node] = []
    at_any_width = Numerics(hidden_rotation=numerics.hidden_rotation)
    for name in _linear_inputs(network):
        block = _block(network, name, numerics)
        if block is None:
            continue
        before = ones = torch.ones(network.channels[name])
        if numerics.scheme == "tuned":
            summary = statistics[name]
            shape = equalization(network, name, summary, summary.mean, at_any_width)
            before = power_of_two_at_least(0.5**0.5 / shape)
        stages.append(n.Hadamard(f"{name}_rotate", (name,), block, before, ones))
        readers = [network.node(reader.name, n.Linear) for reader in network.readers(name)]
        weights = {node.name: hadamard_blocks(node.weight / before, block) for node in readers}
        changes |= {reader: {"weight": weight} for reader, weight in weights.items()}
        for node in tied_tables(network) if LOGITS in weights else []:
            offset = hadamard_blocks(node.offset / before, block)
            changes[node.name] = {"table": weights[LOGITS], "offset": offset}
            # A tied table is now stored rotated, so its rows are turned back as they are read.
            rows = network.readers(node.name)[0].name
            stages.append(n.Hadamard(f"{rows}_rotate", (rows,), block, ones, before))
    return network.changed(changes).with_stages(stages)


def add_ranges(network: n.Network, numerics: Numerics) -> n.Network:
    """Give each token, or each block of one, a range of its own."""
    stages: list[n.Node] = []
    for source in _linear_inputs(network):
        name = source.removesuffix("_rotate") + "_range"
        if numerics.microscaling:
            stages.append(n.BlockRange(name, (source,), MX_BLOCK))
        elif numerics.token_ranges:
            stages.append(n.TokenRange(name, (source,)))
    return network.with_stages(stages)


def _block(network: n.Network, name: str, numerics: Numerics) -> int | None:
    """The channels of this tensor that are rotated together, or None if it is not rotated."""
    block = next(size for size in _BLOCKS if network.channels[name] % size == 0)
    if numerics.hidden_rotation:
        block = min(block, _LARGEST_HIDDEN_BLOCK)
    match network.nodes[name]:
        case n.Norm() | n.Rescale():
            return block if numerics.runtime_rotation else None
        case n.Context():
            return None  # Balancing the heads has rotated each one's values offline.
        case _:
            return block if numerics.hidden_rotation and block > 1 else None


def _linear_inputs(network: n.Network) -> list[str]:
    return list(dict.fromkeys(node.inputs[0] for node in network.of_kind(n.Linear)))
