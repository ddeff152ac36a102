"""What a search is asked for, and how a design measures up to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hwsim.errors import InputError

Figures = Mapping[str, Any]
Verdict = Literal["met", "unresolved", "failed"]

# What can be minimized, and the figure of a point that measures it.
OBJECTIVES = {
    "energy": "energy_pj_per_token",
    "onchip-energy": "onchip_energy_pj_per_token",
    "memory": "memory_bytes",
    "area": "area_mm2",
}
# To break ties, 1% more of another cost counts as this many per cent more of the objective.
TIE_WEIGHT = 0.01
_TIE_BREAKERS = ("onchip_energy_pj_per_token", "area_mm2", "energy_pj_per_token")


@dataclass(frozen=True)
class Goal:
    max_bleu_loss: float
    minimize: str = "energy"
    max_area_mm2: float | None = None
    max_latency_ms: float | None = None

    def __post_init__(self) -> None:
        if self.minimize not in OBJECTIVES:
            raise InputError(
                f"cannot minimize {self.minimize!r}: choose from {', '.join(OBJECTIVES)}"
            )
        for key in ("max_bleu_loss", "max_area_mm2", "max_latency_ms"):
            value = getattr(self, key)
            if value is not None and not 0 < value < math.inf:
                raise InputError(
                    f"--{key.replace('_', '-')} cannot be {value:g}: give a number above 0"
                )

    @property
    def objective(self) -> str:
        return OBJECTIVES[self.minimize]

    @property
    def limits(self) -> dict[str, float]:
        """The most that each limited figure may be."""
        given = {"area_mm2": self.max_area_mm2, "latency_ms": self.max_latency_ms}
        return {key: limit for key, limit in given.items() if limit is not None}

    def verdict(self, interval: Sequence[float]) -> Verdict:
        """Where the interval of a change in BLEU lies: inside the budget, across it, or outside."""
        lowest, highest = interval
        if lowest >= -self.max_bleu_loss:
            return "met"
        return "failed" if highest < -self.max_bleu_loss else "unresolved"

    def cost(self, figures: Figures) -> float:
        """A number to rank designs by: the objective, and where that is close, the other costs."""
        others = sum(math.log(figures[key]) for key in _TIE_BREAKERS)
        return math.log(figures[self.objective]) + TIE_WEIGHT * others


def excess(figures: Figures, limits: Mapping[str, float]) -> float:
    """How far the figures are over their limits, and 0 if they keep to them."""
    return sum(max(math.log(figures[key] / limit), 0.0) for key, limit in limits.items())


def with_memory(figures: Figures) -> dict[str, Any]:
    """The figures, and the memory that a search minimizes: the model and its largest cache."""
    return {**figures, "memory_bytes": figures["weight_bytes"] + figures["kv_cache_bytes"]}
