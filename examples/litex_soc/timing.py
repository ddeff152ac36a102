"""Judges the clocks in nextpnr's report."""

import math
from typing import Any

from examples.litex_soc.steps import Failure


def clock_rates(report: dict[str, Any], system_mhz: float) -> dict[str, dict[str, float]]:
    """Each clock's required and achieved rate. It is a failure if any is too slow."""
    clocks = {
        name: {
            "required_mhz": round(rates["constraint"], 2),
            "achieved_mhz": round(rates["achieved"], 2),
        }
        for name, rates in report["fmax"].items()
    }
    # nextpnr works this constraint out through the PLL. If it could not, it would assume 12 MHz.
    required = [clock["required_mhz"] for clock in clocks.values()]
    if not any(math.isclose(mhz, system_mhz, rel_tol=1e-3) for mhz in required):
        raise Failure(f"nextpnr checked no clock against {system_mhz:g} MHz")
    for name, rates in report["fmax"].items():
        if rates["achieved"] < rates["constraint"]:
            raise Failure(
                f"the clock {name} reaches {rates['achieved']:.2f} MHz, and needs "
                f"{rates['constraint']:.2f}: lower clock_mhz, or choose a smaller accelerator"
            )
    return clocks
