"""Re-expresses each attention head so that it quantizes well, without changing its function.

Any invertible map may be applied to a head's queries if its inverse is applied to the keys, and
likewise to the values and the output projection. The rounding noise in a product is least when both
sides have the same covariance and all channels have the same variance.
"""

import math
from typing import Any

import torch
from torch import Tensor

from hwsim.models import network as n
from hwsim.models.forward import hadamard
from hwsim.quantization.calibration.statistics import Statistics

# Added to each covariance, as a share of its mean variance, since calibration text is short.
_DAMPING = 0.01


def balance_heads(network: n.Network, statistics: Statistics) -> n.Network:
    changes: dict[str, dict[str, Any]] = {}
    for scores in network.of_kind(n.Scores):
        q, k = (network.node(name, n.Linear) for name in network.producers(scores))
        mean = statistics[q.name].mean.unflatten(0, (scores.heads, -1))
        second_moment = statistics[q.name].covariance + mean[:, :, None] * mean[:, None]
        for_q, for_k = _balancing_maps(second_moment, statistics[k.name].covariance)
        changes[q.name] = _mapped(for_q, q, 0.0)
        # Moving all keys alike moves a row's scores alike, which softmax ignores.
        changes[k.name] = _mapped(for_k, k, statistics[k.name].mean)
    for context in network.of_kind(n.Context):
        v = network.node(network.producers(context)[1], n.Linear)
        out = network.node(network.readers(context.name)[0].name, n.Linear)
        columns = out.weight.T.unflatten(0, (context.heads, -1))
        for_v, for_out = _balancing_maps(statistics[v.name].covariance, columns @ columns.mT)
        # Attention weights sum to one, so a constant taken from the values can be added back later.
        mean = statistics[context.name].mean
        if statistics[context.name].has_zero_row():
            mean = torch.zeros_like(mean)
        changes[v.name] = _mapped(for_v, v, mean)
        changes[out.name] = {
            "weight": (for_out @ columns).flatten(0, 1).T.contiguous(),
            "bias": out.bias + out.weight @ mean,
        }
    return network.changed(changes)


def spreading_rotation(size: int) -> Tensor:
    """An orthogonal matrix that spreads any one channel over all: Hadamard's, as far as it fits."""
    generator = torch.Generator().manual_seed(0)
    power_of_two = math.gcd(size, 1 << size.bit_length())
    rest = size // power_of_two
    odd, _ = torch.linalg.qr(torch.randn(rest, rest, generator=generator))
    signs = torch.randint(2, (size,), generator=generator) * 2 - 1
    return torch.kron(odd.contiguous(), hadamard(power_of_two)) * signs


def _balancing_maps(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Maps `L` and `R` with `L.T @ R = I` that give both sides one evenly spread covariance."""
    left_root, right_root = _square_root(left), _square_root(right)
    u, singular, vt = torch.linalg.svd(left_root @ right_root)
    spread = spreading_rotation(left.shape[-1]).double() * singular[:, None] ** -0.5
    return (spread @ vt @ right_root).float(), (spread @ u.mT @ left_root).float()


def _square_root(covariance: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(covariance.double())
    variances = variances.clamp(min=0) + _DAMPING * variances.mean(-1, keepdim=True) + 1e-12
    return axes * variances.sqrt()[:, None] @ axes.mT


def _mapped(maps: Tensor, node: n.Linear, centre: Tensor | float) -> dict[str, Any]:
    """The weights and bias that give `maps @ (node's output - centre)`, head by head."""
    weight = node.weight.unflatten(0, (len(maps), -1))
    bias = (node.bias - centre).unflatten(0, (len(maps), -1, 1))
    return {"weight": (maps @ weight).flatten(0, 1), "bias": (maps @ bias).flatten()}
