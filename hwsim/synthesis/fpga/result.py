"""What a circuit takes of an FPGA, as figures and as text."""

from dataclasses import asdict, dataclass
from typing import Any

from hwsim.synthesis.fpga.families import FAMILIES, RESOURCES
from hwsim.synthesis.fpga.routing import CAPACITY, DEVICE, Routing

FORMAT = 1


@dataclass(frozen=True)
class FpgaSynthesis:
    """What a circuit takes of an FPGA. Without a `routing`, `not_routed` says why."""

    top: str
    configuration: str
    family: str
    luts: int
    flip_flops: int
    dsps: int
    block_rams: int
    cells: dict[str, int]
    tools: dict[str, str]
    clock_ns: float | None = None
    routing: Routing | None = None
    not_routed: str | None = None

    @property
    def fmax_mhz(self) -> float | None:
        return self.routing.fmax_mhz if self.routing else None

    @property
    def meets_clock(self) -> bool | None:
        """None unless a clock was asked for and the circuit was routed."""
        if self.clock_ns is None or self.routing is None:
            return None
        return self.routing.fmax_mhz * self.clock_ns >= 1000

    def to_dict(self) -> dict[str, Any]:
        found = {"format": FORMAT, **asdict(self), "meets_clock": self.meets_clock}
        if routing := found.pop("routing"):
            found |= {"device": DEVICE, **routing}
        return {key: value for key, value in found.items() if value is not None}

    def summary(self) -> str:
        family = FAMILIES[self.family]
        lines = [f"{self.top} on {family.title}"]
        for key, name in RESOURCES.items():
            unit = f" ({family.units[key]})" if key in family.units else ""
            share = f"{getattr(self, key) / CAPACITY[key]:7.1%}" if self.routing else ""
            lines.append(f"  {name + unit:<22}{getattr(self, key):>8,}{share}")
        if (routing := self.routing) is None:
            return "\n".join([*lines, f"Not routed: {self.not_routed}."])
        lines += [
            f"Routed on an {DEVICE} at {routing.fmax_mhz:.1f} MHz, with an ideal clock "
            "and no pins.",
            f"The slowest path has {routing.logic_ns:.1f} ns of logic "
            f"and {routing.routing_ns:.1f} ns of routing:",
            f"  from {routing.path_from}",
            f"  to   {routing.path_to}",
        ]
        if self.clock_ns is not None:
            verdict = "meets" if self.meets_clock else "misses"
            lines.append(f"It {verdict} the clock of {self.clock_ns:g} ns.")
        return "\n".join(lines)

    __repr__ = summary
