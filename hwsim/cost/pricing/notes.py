"""What must be said beside a chip's figures, because it is not what was asked for or given."""

from hwsim.cost.pricing.chip import Chip


def notes(chip: Chip, asked_mhz: float) -> list[str]:
    machine, technology, part = chip.machine, chip.technology, chip.machine.dram_part
    found = []
    if chip.clock_limit:
        found.append(
            f"The clock is lowered from {asked_mhz:,g} to {chip.clock_mhz:,g} MHz, the most that "
            f"{chip.clock_limit} allows."
        )
    if machine.dram_throttles:
        found.append(
            f"The {part.name} sustains {machine.channels * part.sustained_gb_per_second:,.1f} of "
            f"the bus's {machine.bus_bits * chip.clock_mhz / 8e3:,.1f} GB/s, which slows the "
            f"machine: dram_channels={machine.full_rate_channels} would keep the bus fed."
        )
    found += technology.borrowed
    if technology.dram_bit:
        found.append(
            f"DRAM costs the technology file's {technology.dram_bit.pj:g} pJ per bit. The file "
            f"lacks refresh and standby, which come from the {part.name}."
        )
    return found
