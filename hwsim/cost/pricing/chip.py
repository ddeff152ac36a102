"""The area and the clock rate of a design, in closed form."""

import math
from dataclasses import dataclass, replace

from hwsim.circuit.sizing import accelerator_config
from hwsim.cost.pricing import memories
from hwsim.cost.technologies.loading import Technology
from hwsim.design import Design, Machine
from hwsim.ir.graph import Graph
from hwsim_rtl.accelerator import AcceleratorConfig


@dataclass(frozen=True, repr=False)
class Chip:
    """Cells and macros, before placement. Each dictionary is by unit."""

    technology: Technology
    config: AcceleratorConfig
    # It has the clock that the chip reaches. Channels, cycles and seconds all follow from that.
    machine: Machine
    # What holds the clock below the one that was asked for, if anything does.
    clock_limit: str | None
    logic_mm2: dict[str, float]
    sram_mm2: dict[str, float]

    @property
    def clock_mhz(self) -> float:
        return self.machine.clock_mhz

    @property
    def clock_basis(self) -> str:
        if self.clock_limit:
            return f"the most that {self.clock_limit} allows, before placement"
        return "the machine's clock_mhz, which the logic and the SRAM reach before placement"

    @property
    def logic_area_mm2(self) -> float:
        return sum(self.logic_mm2.values())

    @property
    def sram_area_mm2(self) -> float:
        return sum(self.sram_mm2.values())

    @property
    def area_mm2(self) -> float:
        return self.logic_area_mm2 + self.sram_area_mm2

    @property
    def units_mm2(self) -> dict[str, float]:
        return {unit: mm2 + self.sram_mm2.get(unit, 0) for unit, mm2 in self.logic_mm2.items()}


def size_chip(
    design: Design,
    technology: Technology,
    graph: Graph | None = None,
    built: AcceleratorConfig | None = None,
) -> Chip:
    """The accelerator that is `built`, or else the one that `generate` would write for `design`."""
    config, machine = built or accelerator_config(design, graph), design.machine
    sram_ns = memories.access_ns(config, technology.sram) + technology.logic.after_sram_ns
    period_ns, slowest = max(
        (technology.path_ns(config), "the logic"), (sram_ns, "the slowest SRAM")
    )
    # Rounded down to a figure that can be typed back in as clock_mhz.
    limit_mhz = math.floor(1e4 / period_ns) / 10
    return Chip(
        technology=technology,
        config=config,
        machine=replace(machine, clock_mhz=min(machine.clock_mhz, limit_mhz)),
        clock_limit=slowest if limit_mhz < machine.clock_mhz else None,
        logic_mm2={unit: um2 / 1e6 for unit, um2 in technology.areas_um2(config).items()},
        sram_mm2=memories.area_mm2(config, technology.sram),
    )
