"""How a task's outputs are scored, and how sure a difference between two scores is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000

# A row for each example. The sum of any of the rows gives the score of those examples.
Statistics = NDArray[Any]
Verdict = Literal["met", "unresolved", "failed"]


@dataclass(frozen=True)
class Metric:
    """A `delta` is a design's score less float32's, and an `interval` is its 95% interval."""

    # For people, and for the keys of results.json: "BLEU" and "bleu".
    name: str
    key: str
    higher_is_better: bool
    of_sum: Callable[[Statistics], float]
    decimals: int
    # The loss that a sweep accepts, since it is given no budget. See `is_relative`.
    default_max_loss: float
    # If float32 scores worse, then the data or the model is wrong.
    worst_plausible: float
    # The share of its score that a model usually loses for each nat of KL.
    usual_share_per_nat: float
    # Whether a loss is judged as a share of float32's score, as `default_max_loss` then is.
    is_relative: bool = False
    # An interval's width goes as KL to this power. The share of outputs that change goes as the
    # root of KL, and an interval as the root of that.
    interval_power: float = 0.25

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    def default_budget(self, float_score: float) -> float:
        share = float_score if self.is_relative else 1
        return float(f"{self.default_max_loss * share:.3g}")

    def score(self, statistics: Statistics) -> float:
        return self.of_sum(statistics.sum(axis=0))

    def interval(self, ours: Statistics, baseline: Statistics, seed: int = 0) -> list[float]:
        """The paired bootstrap (Koehn 2004) of two systems on the same examples.

        Both are scored on each resample, so how hard its examples are cancels out.
        """
        examples, rng = len(ours), np.random.default_rng(seed)
        deltas = np.empty(RESAMPLES)
        for resample in range(RESAMPLES):
            times_drawn = np.bincount(rng.integers(examples, size=examples), minlength=examples)
            deltas[resample] = self.of_sum(times_drawn @ ours) - self.of_sum(times_drawn @ baseline)
        return [float(end) for end in np.percentile(deltas, [2.5, 97.5])]

    def loss(self, delta: float) -> float:
        """How much worse the score has become. A gain is negative."""
        return -delta if self.higher_is_better else delta

    def verdict(self, interval: Sequence[float], max_loss: float) -> Verdict:
        """Where the interval lies: inside the budget, across it, or outside."""
        least, most = sorted(map(self.loss, interval))
        if most <= max_loss:
            return "met"
        return "failed" if least > max_loss else "unresolved"

    def is_plausible(self, score: float) -> bool:
        return self.loss(score - self.worst_plausible) <= 0

    def text(self, score: float) -> str:
        return format(score, self._format(score))

    def delta_text(self, *deltas: float) -> str:
        """One delta, or the ends of an interval."""
        return " to ".join(f"{delta:+z{self._format(delta)}}" for delta in deltas)

    def _format(self, value: float) -> str:
        """A ruined model's perplexity has dozens of digits, of which few mean anything."""
        if abs(value) < 1e3:
            return f".{self.decimals}f"
        return ",.0f" if abs(value) < 1e6 else ".1e"
