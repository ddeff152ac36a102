"""What a design is chosen for, and how one measures up to that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hwsim.errors import InputError
from hwsim.results.costs import Costs
from hwsim.tasks.metric import Metric, Verdict


class Objective(NamedTuple):
    """The attribute of `Costs` that measures it, and how that is shown."""

    key: str
    noun: str
    unit: str
    scale: float


OBJECTIVES = {
    "energy": Objective("energy_pj_per_token", "energy", "µJ per {}", 1e6),
    "onchip-energy": Objective(
        "onchip_energy_pj_per_token", "on-chip energy", "µJ per {} on the chip", 1e6
    ),
    "memory": Objective("model_and_cache_bytes", "memory", "MB", 1e6),
    "area": Objective("total_area_mm2", "area", "mm² with the DRAM interfaces", 1),
}
# The figures of `Costs` that a search can limit, each with its noun and its unit.
LIMITED = {"area_mm2": ("area", "mm²"), "latency_ms": ("latency", "ms"), "power_w": ("power", "W")}
# To break ties, 1% more of another cost counts as this many per cent more of the objective.
TIE_WEIGHT = 0.01
_TIE_BREAKERS = ("onchip_energy_pj_per_token", "total_area_mm2", "energy_pj_per_token")


@dataclass(frozen=True)
class Goal:
    metric: Metric
    max_loss: float
    minimize: str = "energy"
    max_area_mm2: float | None = None
    max_latency_ms: float | None = None
    max_power_w: float | None = None
    # What the task's energy is given per.
    per: str = "token"

    def __post_init__(self) -> None:
        if self.minimize not in OBJECTIVES:
            raise InputError(
                f"cannot minimize {self.minimize!r}: choose from {', '.join(OBJECTIVES)}"
            )
        for key, limit in {f"{self.metric.key}_loss": self.max_loss, **self.limits}.items():
            if not 0 < limit < math.inf:
                raise InputError(
                    f"--max-{key.replace('_', '-')} cannot be {limit:g}: give a number above 0"
                )

    @property
    def objective(self) -> Objective:
        objective = OBJECTIVES[self.minimize]
        return objective._replace(unit=objective.unit.format(self.per))

    @property
    def limits(self) -> dict[str, float]:
        """The most that each limited figure may be."""
        given = {key: getattr(self, f"max_{key}") for key in LIMITED}
        return {key: limit for key, limit in given.items() if limit is not None}

    def verdict(self, interval: Sequence[float]) -> Verdict:
        return self.metric.verdict(interval, self.max_loss)

    def amount(self, costs: Costs) -> float:
        """Of the objective."""
        return float(getattr(costs, self.objective.key))

    def cost(self, costs: Costs) -> float:
        """A number to rank designs by: the objective, and where that is close, the other costs."""
        others = sum(math.log(getattr(costs, key)) for key in _TIE_BREAKERS)
        return math.log(self.amount(costs)) + TIE_WEIGHT * others


def excess(costs: Costs, limits: Mapping[str, float]) -> float:
    """How far the costs are over their limits, and 0 if they keep to them."""
    return sum(max(math.log(getattr(costs, key) / limit), 0.0) for key, limit in limits.items())
