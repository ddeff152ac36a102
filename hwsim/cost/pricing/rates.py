"""Turns cycles into time, and so counts into rates: tokens per second, watts and GB/s."""

from collections.abc import Mapping
from typing import Any

from hwsim.cost.counting.activity import Activity
from hwsim.cost.counting.workload import PREFILL, Workload
from hwsim.cost.pricing.chip import Chip
from hwsim.cost.pricing.energy import Energy


def utilisation(activity: Activity, chip: Chip) -> float:
    multipliers = chip.machine.rows * chip.machine.columns
    return activity.work.macs / (activity.movement.cycles * multipliers)


def power_and_bandwidth(activity: Activity, energy: Energy, chip: Chip) -> dict[str, Any]:
    """Their means over the activity's time."""
    nanoseconds = 1e3 * activity.movement.cycles / chip.clock_mhz
    return {
        "power_w": energy.total_pj / nanoseconds / 1e3,
        "onchip_power_w": energy.onchip_pj / nanoseconds / 1e3,
        "dram_gb_per_second": activity.movement.dram_bytes / nanoseconds,
    }


def speed(
    activities: Mapping[str, Activity], workload: Workload, chip: Chip, boot_cycles: int
) -> dict[str, Any]:
    """A language model's wait for its first token is kept apart from the pace of the others."""
    hertz, batches = chip.clock_mhz * 1e6, len(workload.batches)
    tokens, paced = workload.tokens, dict(activities)
    times = {"latency_ms": 1e3 * sum(a.movement.cycles for a in paced.values()) / hertz / batches}
    if prefill := activities.get(PREFILL):
        times["first_token_ms"] = 1e3 * (prefill.movement.cycles - boot_cycles) / hertz / batches
        if later_tokens := tokens - len(workload.sentences):
            tokens = later_tokens
            del paced[PREFILL]
    cycles = sum(activity.movement.cycles for activity in paced.values())
    roofline_cycles = sum(activity.roofline_cycles for activity in paced.values())
    return {
        "tokens_per_second": hertz * tokens / cycles,
        "roofline_tokens_per_second": hertz * tokens / roofline_cycles,
        **times,
    }
