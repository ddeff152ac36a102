"""Re-expresses each attention head so that it quantizes well, without changing its function.

Any invertible map may be applied to a head's queries if its inverse is applied to the keys, and
likewise to the values and the output projection. The rounding noise in a product is least when both
sides have the same covariance and all channels have the same variance.

Under rotary positions no such map can be folded into the projections. The rotary operation scales
and moves each channel after it has turned it, which balances the ranges alone.
"""

import math
from typing import Any

import torch
from torch import Tensor

from hwsim import parallel
from hwsim.models import network as n
from hwsim.models.forward import hadamard
from hwsim.quantization.calibration.statistics import HeadMap, Statistics
from hwsim.quantization.widths import by_query_head

# Added to each covariance, as a share of its mean variance, since calibration text is short.
_DAMPING = 0.01
# A rotary channel counts as having at least this share of the range of the head's average one.
_QUIETEST_SHARE = 0.1


def head_maps(
    network: n.Network, product: n.Scores | n.Context, statistics: Statistics
) -> dict[str, HeadMap]:
    """For queries and keys, or for values and their context, given those tensors' statistics."""
    if isinstance(product, n.Context):
        return _values(network, product, statistics)
    is_rotary = isinstance(network.nodes[product.inputs[0]], n.Rotary)
    return (_rotary_keys if is_rotary else _keys)(network, product, statistics)


def balance_heads(network: n.Network, statistics: Statistics) -> n.Network:
    """The network that gives the tensors which `statistics` describe, after their heads' maps."""

    def folded(name: str) -> tuple[str, dict[str, Any]]:
        node, maps, centre = network.nodes[name], *statistics[name].head_map
        if isinstance(node, n.Rotary):
            factors = maps.diagonal(dim1=1, dim2=2).flatten()
            return name, {"after": factors, "offset": -centre * factors if centre.any() else 0.0}
        if isinstance(node, n.Context):
            out = network.node(network.readers(name)[0].name, n.Linear)
            columns = out.weight.T.unflatten(0, (node.heads, -1))
            columns = maps.double().inverse().mT.float() @ columns
            weight = columns.flatten(0, 1).T.contiguous()
            return out.name, {"weight": weight, "bias": out.bias + out.weight @ centre}
        return name, _mapped(maps, network.node(name, n.Linear), centre)

    names = [name for name, summary in statistics.items() if len(summary.head_matrices)]
    return network.changed(dict(parallel.map(folded, names)))


def _keys(network: n.Network, scores: n.Scores, statistics: Statistics) -> dict[str, HeadMap]:
    q, k = network.producers(scores)
    mean = statistics[q].mean.unflatten(0, (scores.heads, -1))
    second_moment = statistics[q].covariance() + mean[:, :, None] * mean[:, None]
    for_q, for_k = _balancing_maps(
        _by_group(second_moment, scores).mean(1), statistics[k].covariance()
    )
    return {
        q: HeadMap(for_q.repeat_interleave(scores.group, dim=0), torch.zeros(1)),
        # Moving all keys alike moves a row's scores alike, which softmax ignores.
        k: HeadMap(for_k, statistics[k].mean),
    }


def _rotary_keys(
    network: n.Network, scores: n.Scores, statistics: Statistics
) -> dict[str, HeadMap]:
    q, k = network.producers(scores)
    centre = (statistics[k].lowest + statistics[k].highest) / 2
    of_q = _by_group(statistics[q].peak().unflatten(0, (scores.heads, -1)), scores).amax(1)
    of_k = statistics[k].peak(centre).view_as(of_q)
    of_q, of_k = (x + _QUIETEST_SHARE * x.mean(1, keepdim=True) + 1e-12 for x in (of_q, of_k))
    # A pair's factors differ by a power of two, so that its multipliers can be exact.
    exponents = (of_q / of_k).log2().view(-1, 2) / 2
    shared = exponents.mean(1, keepdim=True)
    lean = (exponents.diff() / 2).round() * torch.tensor([-1.0, 1.0])
    factors = (shared.exp2() * lean.exp2()).view_as(of_k)
    for_q = 1 / factors.repeat_interleave(scores.group, dim=0)
    return {
        q: HeadMap(for_q.diag_embed(), torch.zeros(1)),
        k: HeadMap(factors.diag_embed(), centre),
    }


def _values(network: n.Network, context: n.Context, statistics: Statistics) -> dict[str, HeadMap]:
    v = network.producers(context)[1]
    out = network.node(network.readers(context.name)[0].name, n.Linear)
    columns = out.weight.T.unflatten(0, (context.heads, -1))
    for_v, _ = _balancing_maps(
        statistics[v].covariance(), _by_group(columns @ columns.mT, context).mean(1)
    )
    # Attention weights sum to one, so a constant taken from the values can be added back later.
    by_head = statistics[context.name].mean.unflatten(0, (context.heads, -1))
    mean = _by_group(by_head, context).mean(1).flatten()
    if statistics[context.name].has_zero_row():
        mean = torch.zeros_like(mean)
    for_context = for_v.repeat_interleave(context.group, dim=0)
    return {
        v: HeadMap(for_v, mean),
        context.name: HeadMap(for_context, by_query_head(mean, context)),
    }


def _by_group(by_head: Tensor, product: n.Scores | n.Context) -> Tensor:
    """`[query heads, ...]` as `[heads of keys, group, ...]`."""
    return by_head.unflatten(0, (-1, product.group))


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


def _mapped(maps: Tensor, node: n.Linear, centre: Tensor) -> dict[str, Any]:
    """The weights and bias that give `maps @ (node's output - centre)`, head by head."""
    weight = node.weight.unflatten(0, (len(maps), -1))
    bias = (node.bias - centre).unflatten(0, (len(maps), -1, 1))
    return {"weight": (maps @ weight).flatten(0, 1), "bias": (maps @ bias).flatten()}
