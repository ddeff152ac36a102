"""Runs the float network on calibration text, and summarizes each of its tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from hwsim import parallel, progress
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.models.forward import Example, Forward
from hwsim.quantization.calibration.batches import (
    at_all_positions,
    in_batches,
    is_translation,
    leading,
)
from hwsim.quantization.calibration.fisher import Probe, probe, races
from hwsim.quantization.calibration.statistics import HeadMap, Statistics, Summary, relative_costs
from hwsim.quantization.calibration.summaries import summarize
from hwsim.quantization.transforms.heads import head_maps
from hwsim.quantization.widths import heads_of

_SENTENCES_PER_BATCH = 32
# These sentences' rows are kept, with their sensitivity, for choosing where to clip.
_PROBED_SENTENCES = 32
_PROBED_PER_BATCH = 8
# The sequences of a language model or a classifier may be long, so their tokens are counted too.
_TOKENS_PER_BATCH = 512
_PROBED_TOKENS = 512
_PROBED_TOKENS_PER_BATCH = 128
# Each batch that is being probed, and each tensor that is being summarized, holds much memory.
_JOBS_AHEAD = 3

# Each node, with its result in every batch.
Results = Iterator[tuple[n.Node, list[Tensor]]]


def observe(
    network: n.Network,
    examples: Sequence[Example],
    positions: int,
    *,
    balancing: bool = False,
    covariances: bool = False,
) -> Statistics:
    """Summarize every tensor but the logits. The longest sequence to be run has `positions` tokens.

    With `balancing`, they are the tensors that `balance_heads` will give. With `covariances`, the
    inputs of linear layers get theirs.
    """
    maps: dict[str, HeadMap] = {}

    def summary(result: tuple[n.Node, list[Tensor]]) -> tuple[str, Summary]:
        node, parts = result
        is_read = any(isinstance(reader, n.Linear) for reader in network.readers(node.name))
        return node.name, summarize(node, parts, blocks=int(covariances and is_read))

    results = _node_by_node(network, examples, positions)
    results = _balanced(network, results, maps) if balancing else results
    statistics = dict(parallel.map(summary, results, _JOBS_AHEAD))
    for name, (matrices, centre) in maps.items():
        # The cache's file cannot hold tensors that share memory.
        matrices, centre = matrices.clone(memory_format=torch.contiguous_format), centre.clone()
        statistics[name] = replace(statistics[name], head_matrices=matrices, head_centre=centre)
    return statistics


def with_costs(
    statistics: Statistics,
    network: n.Network,
    examples: Sequence[Example],
    banned: Sequence[int],
    positions: int,
) -> Statistics:
    """Give each operand a sample of its rows, and from gradients how much each error matters."""
    probed = examples[:_PROBED_SENTENCES]
    if not is_translation(probed[0]):
        probed = leading(probed, _PROBED_TOKENS)
    groups = in_batches(probed, _PROBED_PER_BATCH, _PROBED_TOKENS_PER_BATCH)
    generator = torch.Generator().manual_seed(0)
    moved = at_all_positions(network, groups, positions)
    jobs = ((each, group, banned, races(each, group, generator)) for each, group in moved)
    batches: list[dict[str, Probe]] = []
    with progress.bar("probing", len(groups), "batch") as bar:
        for batch in parallel.map(lambda job: probe(*job), jobs, _JOBS_AHEAD):
            batches.append(batch)
            bar.update()

    def costed(name: str) -> Summary:
        probes = [batch.pop(name) for batch in batches]
        return replace(
            statistics[name],
            sample=torch.cat([each.sample for each in probes]),
            row_costs=relative_costs(torch.cat([each.by_row for each in probes])),
            channel_costs=relative_costs(torch.stack([each.by_channel for each in probes]).sum(0)),
        )

    return statistics | {name: costed(name) for name in list(batches[0])}


def _node_by_node(network: n.Network, examples: Sequence[Example], positions: int) -> Results:
    """All the batches go in step, so a tensor is known in full before anything reads it."""
    ordered = sorted(examples, key=lambda example: len(example[0]))
    batches = in_batches(ordered, _SENTENCES_PER_BATCH, _TOKENS_PER_BATCH)
    moved = at_all_positions(network, batches, positions)
    runs = [Forward(each).results(batch) for each, batch in moved]
    # Attention's matrices are too large to keep for all batches, so no run stops at them.
    passed = n.Scores | n.Softmax | n.Append
    stops = [x for x in network.nodes.values() if x.name != LOGITS and not isinstance(x, passed)]
    for stop in progress.track(stops, "calibrating", "tensor"):
        found = list(parallel.map(partial(_advance, stop.name), runs))
        for name in found[0]:
            yield network.nodes[name], [batch[name] for batch in found]


def _advance(stop: str, run: Iterator[tuple[n.Node, Tensor]]) -> dict[str, Tensor]:
    """The result named `stop`, and before it each head's extremes of any scores on the way."""
    found: dict[str, Tensor] = {}
    while stop not in found:
        node, x = next(run)
        if isinstance(node, n.Scores):
            found[node.name] = torch.stack([x.amin((0, 2, 3)), x.amax((0, 2, 3))])
        elif node.name == stop:
            found[stop] = x
    return found


def _balanced(network: n.Network, results: Results, maps: dict[str, HeadMap]) -> Results:
    """Map each attention's tensors as soon as they are known, which saves running the text twice.

    The heads' maps are added to `maps`.
    """
    products: dict[tuple[str, ...], n.Scores | n.Context] = {}
    products |= {tuple(network.producers(s)): s for s in network.of_kind(n.Scores)}
    products |= {(network.producers(c)[1], c.name): c for c in network.of_kind(n.Context)}
    pair_of = {name: pair for pair in products for name in pair}
    held: dict[str, list[Tensor]] = {}
    for node, parts in results:
        if not (pair := pair_of.get(node.name)):
            yield node, parts
            continue
        held[node.name] = parts
        if all(name in held for name in pair):
            tensors = {name: held.pop(name) for name in pair}
            maps |= _head_maps(network, products[pair], tensors)
            for name, plain in tensors.items():
                # The run goes on with the mapped queries and keys, so that it gives their scores.
                in_place = isinstance(products[pair], n.Scores)
                mapping = partial(_mapped, maps[name], in_place)
                yield network.nodes[name], list(parallel.map(mapping, plain))


def _head_maps(
    network: n.Network, product: n.Scores | n.Context, tensors: dict[str, list[Tensor]]
) -> dict[str, HeadMap]:
    def summary(name: str) -> Summary:
        heads = 0 if name == product.name else heads_of(network, name, product)
        return summarize(network.nodes[name], tensors[name], heads)

    statistics = dict(zip(tensors, parallel.map(summary, tensors), strict=True))
    return head_maps(network, product, statistics)


def _mapped(head_map: HeadMap, in_place: bool, x: Tensor) -> Tensor:
    return x.copy_(head_map.apply(x)) if in_place else head_map.apply(x)
