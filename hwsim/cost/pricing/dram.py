"""Prices main memory: its traffic, its time and its interfaces. See docs/dram.md."""

from dataclasses import dataclass

from hwsim.cost.counting.activity import CyclesAndTraffic
from hwsim.design import Machine


@dataclass(frozen=True)
class DramEnergy:
    activation_pj: float
    transfer_pj: float
    refresh_pj: float
    standby_pj: float

    @property
    def total_pj(self) -> float:
        return self.activation_pj + self.transfer_pj + self.refresh_pj + self.standby_pj


def dram_energy(movement: CyclesAndTraffic, machine: Machine) -> DramEnergy:
    """`machine` has the clock that the chip really runs at."""
    part, written = machine.dram_part, movement.dram_written_bytes
    read = movement.dram_bytes - written
    # A run may begin anywhere, so it takes one page and one burst more than its bytes would fill.
    pages = movement.dram_bytes / part.activation.page_bytes + movement.dram_runs
    bursts_nj = (read * part.burst.read_nj + written * part.burst.write_nj) / part.burst.bytes
    bursts_nj += movement.dram_runs * part.burst.read_nj
    io_pj = 8 * (read * part.io.read_pj_per_bit + written * part.io.write_pj_per_bit)
    channel_us = machine.channels * movement.cycles / machine.clock_mhz
    return DramEnergy(
        activation_pj=1e3 * part.activation.nj * pages,
        transfer_pj=1e3 * bursts_nj + io_pj,
        refresh_pj=1e3 * part.refresh.nj * channel_us / part.refresh.interval_us,
        standby_pj=1e3 * part.standby.mw * channel_us,
    )


def interface_mm2(machine: Machine) -> float:
    """The chip's own PHYs and pads. Mostly I/O cells, they do not shrink with the process."""
    return machine.channels * machine.dram_part.interface.mm2
