"""What the float network's tensors look like on calibration text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from hwsim.cache import cached_file
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.models.forward import Example, Forward
from hwsim.quantization.calibration.batches import (
    at_all_positions,
    in_batches,
    is_translation,
    leading,
)
from hwsim.quantization.calibration.fisher import probe, sample
from hwsim.quantization.widths import heads_of

_SENTENCES_PER_BATCH = 16
# These sentences' rows are kept, with their sensitivity, for choosing where to clip.
_PROBED_SENTENCES = 32
_PROBED_PER_BATCH = 8
# The sequences of a language model or a classifier may be long, so their tokens are counted too.
_TOKENS_PER_BATCH = 512
_PROBED_TOKENS = 512
_PROBED_TOKENS_PER_BATCH = 128
_ZERO_ROW_SHARE = 1e-3
_PRUNED_VARIANCE_SHARE = 1e-6
_LEAST_COST = 0.1


@dataclass(frozen=True)
class Summary:
    """One tensor, by channel. Only operands of matrix products have a sample and a covariance.

    The covariance is `[blocks, width, width]`: one block, or one for each head in attention. The
    costs, which average 1, say how much an error matters in each sampled row and in each channel.
    """

    rows: Tensor
    mean: Tensor
    variance: Tensor
    lowest: Tensor
    highest: Tensor
    covariance: Tensor
    sample: Tensor = field(default_factory=lambda: torch.empty(0))
    row_costs: Tensor = field(default_factory=lambda: torch.empty(0))
    channel_costs: Tensor = field(default_factory=lambda: torch.empty(0))
    # The cost of the rows that hold the extremes.
    extreme_cost: Tensor = field(default_factory=lambda: torch.ones(()))
    # What a run-time range is centred on, if not on the mean.
    centre: Tensor = field(default_factory=lambda: torch.empty(0))

    def measured_row_costs(self) -> Tensor:
        """The rows' costs as the gradients gave them, so that some may be next to nothing."""
        return ((self.row_costs - _LEAST_COST) / (1 - _LEAST_COST)).clamp(min=0)

    def peak(self, centre: Tensor | float = 0.0) -> Tensor:
        """Each channel's greatest distance from `centre`."""
        return torch.maximum(self.highest - centre, centre - self.lowest)

    def typical(self, by_channel: Tensor) -> Tensor:
        """The median, or where most channels are pruned, the median of the rest."""
        least_variance = _PRUNED_VARIANCE_SHARE * self.variance.max()
        if self.variance.median() < least_variance:
            return by_channel[self.variance >= least_variance].median()
        return by_channel.median()

    def has_zero_row(self) -> bool:
        """Whether some token gives zeros in this operand, where others do not.

        T5 does so from a start token whose embedding is zero. Those zeros must stay exact, since
        the next norm would raise their rounding error to full size.
        """
        return quietest_row(self.sample) is not None


Statistics = dict[str, Summary]


def quietest_row(matrix: Tensor) -> int | None:
    """The index of the smallest row, if it is next to nothing beside an average one."""
    peaks = matrix.abs().amax(1).float()
    if peaks.min() < _ZERO_ROW_SHARE * peaks.mean():
        return int(peaks.argmin())
    return None


def observe(
    network: n.Network,
    examples: Sequence[Example],
    banned: Sequence[int],
    positions: int,
    key: str,
    *,
    costs: bool,
    weights: bool,
) -> Statistics:
    """Summarize every tensor but the logits, once for each `key`.

    `positions` is the length of the longest sequence that will be run. With `costs`, gradients
    tell how much each error matters. With `weights`, the inputs of linear layers get their
    covariances, which is half of the work.
    """

    def write(path: Path) -> None:
        statistics = _summarize(network, examples, positions, weights)
        summaries = _with_samples(statistics, network, examples, banned, positions, costs).items()
        save_file({f"{name}/{k}": v for name, s in summaries for k, v in vars(s).items()}, path)

    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for label, tensor in load_file(cached_file("statistics", key, ".safetensors", write)).items():
        name, _, part = label.partition("/")
        parts[name][part] = tensor
    return {name: Summary(**summary) for name, summary in parts.items()}


def _with_samples(
    statistics: Statistics,
    network: n.Network,
    examples: Sequence[Example],
    banned: Sequence[int],
    positions: int,
    costs: bool,
) -> Statistics:
    generator, probed = torch.Generator().manual_seed(0), examples[:_PROBED_SENTENCES]
    if not is_translation(probed[0]):
        probed = leading(probed, _PROBED_TOKENS if costs else _PROBED_TOKENS_PER_BATCH)
    groups = in_batches(probed, _PROBED_PER_BATCH, _PROBED_TOKENS_PER_BATCH)
    batches = [
        probe(moved, group, banned, generator) if costs else sample(moved, group)
        for moved, group in at_all_positions(network, groups, positions, "probing")
    ]
    return statistics | {
        name: replace(
            statistics[name],
            sample=torch.cat([batch[name].sample for batch in batches]),
            row_costs=_relative(torch.cat([batch[name].by_row for batch in batches])),
            channel_costs=_relative(
                torch.stack([batch[name].by_channel for batch in batches]).sum(0)
            ),
        )
        for name in batches[0]
    }


def _relative(costs: Tensor) -> Tensor:
    """Gradients from so little text are noisy, so nothing is taken to be free."""
    return torch.lerp(costs / costs.mean().clamp(min=1e-30), torch.ones(1), _LEAST_COST)


@torch.no_grad()
def _summarize(
    network: n.Network, examples: Sequence[Example], positions: int, weights: bool
) -> Statistics:
    ordered = sorted(examples, key=lambda example: len(example[0]))
    batches = in_batches(ordered, _SENTENCES_PER_BATCH, _TOKENS_PER_BATCH)
    (last,) = network.nodes[LOGITS].inputs
    tallies: dict[str, _Tally] = {}
    for moved, batch in at_all_positions(network, batches, positions, "calibrating"):
        for node, x in Forward(moved).results(batch):
            if isinstance(node, n.Softmax | n.Append):
                continue
            if isinstance(node, n.Scores):
                x = torch.stack([x.amin((0, 2, 3)), x.amax((0, 2, 3))])
            if node.name not in tallies:
                blocks = _covariance_blocks(network, node.name, weights)
                tallies[node.name] = _Tally(x, blocks)
            tallies[node.name].add(x)
            if node.name == last:
                break
    return {name: tally.summary() for name, tally in tallies.items()}


def _covariance_blocks(network: n.Network, name: str, weights: bool) -> int:
    for reader in network.readers(name):
        if isinstance(reader, n.Scores | n.Context):
            return heads_of(network, name, reader)
        if isinstance(reader, n.Linear) and weights:
            return 1
    return 0


class _Tally:
    """Running sums, taken about the first batch's mean so that float32 loses little."""

    def __init__(self, first: Tensor, blocks: int) -> None:
        self.origin = first.mean(0)
        self.rows = 0
        self.total, self.squares = torch.zeros(2, first.shape[1])
        self.lowest, self.highest = self.origin.clone(), self.origin.clone()
        width = first.shape[1] // blocks if blocks else 0
        self.products = torch.zeros(blocks, width, width)

    def add(self, x: Tensor) -> None:
        self.rows += len(x)
        self.lowest = torch.minimum(self.lowest, x.amin(0))
        self.highest = torch.maximum(self.highest, x.amax(0))
        x = x - self.origin
        self.total += x.sum(0)
        self.squares += x.square().sum(0)
        if len(self.products):
            by_block = x.unflatten(1, (len(self.products), -1)).transpose(0, 1)
            self.products.baddbmm_(by_block.mT, by_block)

    def summary(self) -> Summary:
        drift = self.total / self.rows
        if len(self.products):
            by_block = drift.unflatten(0, (len(self.products), -1))
            self.products.div_(self.rows).sub_(by_block[:, :, None] * by_block[:, None])
        return Summary(
            rows=torch.tensor(self.rows),
            mean=self.origin + drift,
            variance=(self.squares / self.rows - drift.square()).clamp(min=0),
            lowest=self.lowest,
            highest=self.highest,
            covariance=self.products,
        )
