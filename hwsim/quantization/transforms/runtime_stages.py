"""Inserts the run-time rotations, and folds their inverses into the weights that follow."""

from typing import Any

import torch

from hwsim.design import Numerics
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.models.forward import hadamard_blocks
from hwsim.quantization.calibration.ranges import equalization
from hwsim.quantization.calibration.statistics import Statistics
from hwsim.quantization.fixed_point import power_of_two_at_least
from hwsim.quantization.transforms.placement import rotated_tensors, turned_back


def add_rotations(network: n.Network, statistics: Statistics, numerics: Numerics) -> n.Network:
    """Rotate what linear layers read. `tuned` first equalizes it, by its `statistics`."""
    changes: dict[str, dict[str, Any]] = {}
    stages: list[n.Node] = []
    at_any_width = Numerics(hidden_rotation=numerics.hidden_rotation)
    for name, block in rotated_tensors(network, numerics).items():
        before = ones = torch.ones(network.channels[name])
        if numerics.scheme == "tuned":
            summary = statistics[name]
            shape = equalization(network, name, summary, summary.mean, at_any_width)
            before = power_of_two_at_least(0.5**0.5 / shape)
        stages.append(n.Hadamard(f"{name}_rotate", (name,), block, before, ones))
        readers = [network.node(reader.name, n.Linear) for reader in network.readers(name)]
        weights = {node.name: hadamard_blocks(node.weight / before, block) for node in readers}
        changes |= {reader: {"weight": weight} for reader, weight in weights.items()}
        for rows, node in turned_back(network, name).items():
            offset = hadamard_blocks(node.offset / before, block)
            changes[node.name] = {"table": weights[LOGITS], "offset": offset}
            stages.append(n.Hadamard(f"{rows}_rotate", (rows,), block, ones, before))
    return network.changed(changes).with_stages(stages)
