"""The area and the clock rate of a design, in closed form."""

from dataclasses import dataclass, field

from hwsim.circuit.sizing import accelerator_config
from hwsim.cost.counting import gate_counts
from hwsim.cost.pricing import memories
from hwsim.cost.technologies.characterized import Characterized
from hwsim.cost.technologies.loading import Technology
from hwsim.cost.technologies.sram import NAND2_45NM_UM2, cacti_table
from hwsim.design import Design
from hwsim.ir.graph import Graph
from hwsim_rtl.accelerator import AcceleratorConfig


@dataclass(frozen=True)
class Chip:
    """Cells and macros, before placement. Each dictionary is by unit."""

    config: AcceleratorConfig = field(repr=False)
    logic_mm2: dict[str, float] = field(repr=False)
    sram_mm2: dict[str, float] = field(repr=False)
    clock_mhz: float
    area_basis: str
    clock_basis: str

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


def size_chip(design: Design, technology: Technology, graph: Graph | None = None) -> Chip:
    """The accelerator that `generate` would write for `design`, in `technology`."""
    config, clock_mhz = accelerator_config(design, graph), design.machine.clock_mhz
    gates, clock_basis = gate_counts.unit_gates(config), "assumed: the machine's clock_mhz"
    if isinstance(technology, Characterized):
        logic_um2 = {unit: technology.logic_um2(unit, terms) for unit, terms in gates.items()}
        sram, area_basis = technology.sram, "fitted to synthesis, before placement"
        limit_mhz = 1e3 / technology.period_ns(config)
        clock_basis = (
            "the machine's clock_mhz, which synthesis meets before placement"
            if clock_mhz <= limit_mhz
            else "the most that the synthesized logic and the SRAM allow, before placement"
        )
        clock_mhz = min(clock_mhz, limit_mhz)
    else:
        logic_um2 = {unit: sum(terms.values()) * NAND2_45NM_UM2 for unit, terms in gates.items()}
        sram, area_basis = cacti_table(), "estimated for 45 nm, from gate counts and CACTI"
    sram_mm2 = memories.area_mm2(config, sram)
    logic_mm2 = {unit: um2 / 1e6 for unit, um2 in logic_um2.items()}
    return Chip(config, logic_mm2, sram_mm2, clock_mhz, area_basis, clock_basis)
