"""Narrows the widths inside the datapath as far as they go without harm.

Each is measured alone, beside wide operands. Beside narrow ones, any change rounds them afresh,
and that moves the KL by more than the harm that is looked for.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from hwsim import parallel, progress
from hwsim.cache import cached_json
from hwsim.design import Numerics
from hwsim.errors import InputError
from hwsim.explore.divergence import mean_divergence
from hwsim.explore.runner import Runner
from hwsim.explore.search.sensitivity import measurement_key
from hwsim.ir import graph as g
from hwsim.models.forward import Example
from hwsim.quantization.trial_quantizer import TrialQuantizer
from hwsim.quantization.weights import FREE_SCALE_MULTIPLIER_BITS
from hwsim.results.records import InternalWidth
from hwsim.tasks.registry import TASKS
from hwsim.tasks.task import Reference

SETTINGS = (
    "multiplier_bits",
    "residual_bits",
    "score_bits",
    "table_index_bits",
    "exponential_bits",
    "reciprocal_bits",
    "norm_bits",
    "activation_table_bits",
)
# The share of a design's allowance of KL that each setting may take.
SHARE = 0.01
_LEAST = {f.name: f.metadata["range"][0] for f in fields(Numerics) if "range" in f.metadata}
# Wide operands hide one harm. A step grows until an m-bit multiplier gives it exactly, and that
# raises the operands' own noise by about 1.44 / 2^m.
_LEAST_MULTIPLIER_BITS = round(math.log2(1.44 / SHARE))


def narrow_datapath(
    runner: Runner,
    wide: Numerics,
    held: Collection[str],
    allowance: float,
    examples: Sequence[Example],
) -> list[InternalWidth]:
    """The narrowest harmless width of each setting that is not held."""
    least = {setting: _LEAST[setting] for setting in SETTINGS if setting not in held}
    if "multiplier_bits" in least:
        learned_bits = FREE_SCALE_MULTIPLIER_BITS if runner.learning else 0
        least["multiplier_bits"] = max(_LEAST_MULTIPLIER_BITS, learned_bits)
    if not least:
        return []
    task = (wide, least, SHARE * allowance, examples)
    key = measurement_key(runner, *task)
    found = cached_json("internal-widths", key, lambda: runner.call(_narrow, *task))
    return [InternalWidth(**each) for each in found]


def safe_accumulator_bits(graph: g.Graph) -> int:
    """The narrowest accumulator that no input can overflow, given these weights."""
    needs = (op.provable_bits(graph.operands(op), graph.max_tokens) for op in graph.products)
    return max(_LEAST["accumulator_bits"], *needs)


def _narrow(
    runner: Runner,
    wide: Numerics,
    least: Mapping[str, int],
    most_kl: float,
    examples: Sequence[Example],
) -> list[dict[str, Any]]:
    probe = _Probe(runner, wide, examples)
    wide_kl = probe.kl(wide)

    def narrowest(setting: str) -> dict[str, Any]:
        def added_kl(bits: int) -> float:
            change: dict[str, Any] = {setting: bits}
            return max(probe.kl(replace(wide, **change)) - wide_kl, 0.0)

        widths = range(least[setting], getattr(wide, setting))
        chosen = widths.start + bisect_left(
            widths, True, key=lambda bits: added_kl(bits) <= most_kl
        )
        kl = added_kl(chosen)
        return InternalWidth(setting=setting, default=widths.stop, chosen=chosen, kl=kl).to_dict()

    # Much of a probe is building its model, which takes one core.
    found = parallel.map(narrowest, least, ahead=2 if runner.has_room else 1)
    return progress.collect(found, len(least), "internal widths", "setting")


@dataclass(eq=False)
class _Probe:
    """The KL of the real integer model, for numerics that differ from `wide` only inside."""

    runner: Runner
    wide: Numerics
    examples: Sequence[Example]

    def kl(self, numerics: Numerics) -> float:
        key = measurement_key(self.runner, numerics, self.examples)
        return float(cached_json("trial-kl", key, lambda: self._measure(numerics)))

    def _measure(self, numerics: Numerics) -> float:
        try:
            checkpoint = self._quantizer.checkpoint(numerics)
        except InputError:
            if numerics == self.wide:
                raise
            return math.inf  # It is too narrow even to be lowered.
        return mean_divergence(self.runner.model, checkpoint, self._references)

    @parallel.shared_property
    def _references(self) -> list[Reference]:
        model = self.runner.model
        return TASKS[model.task].probe.references(model, self.examples)

    @parallel.shared_property
    def _quantizer(self) -> TrialQuantizer:
        return TrialQuantizer(self.runner.model, self.runner.calibration)
