"""Finds what limits a machine, by counting a typical batch again with one setting changed."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from hwsim.cost.counting.activity import Activity
from hwsim.cost.counting.workload import Workload, schedule
from hwsim.design import Design, Machine
from hwsim.errors import InputError
from hwsim.results.costs import Bottleneck

# A setting that saves less than this share of the cycles is not what limits the machine.
_TELLING_SAVING = 0.1
_SMALL_SAVING = 0.03
_ROW_UNITS: tuple[str, ...] = (
    "elementwise",
    "activation",
    "norm",
    "softmax",
    "token_range",
    "argmax",
)
_ROW_UNITS += ("hadamard", "rotary", "block_range")
_SUBJECTS = {
    "bus": "The DRAM bus limits",
    "dram": "The DRAM's bandwidth limits",
    "multipliers": "The array of multipliers limits",
    "lanes": "The number of lanes limits",
    "sram": "The size of the SRAM limits",
    "fixed": "Fixed costs (memory latency, instructions and pipelines) limit",
}


class _Change(NamedTuple):
    limit: str
    setting: str
    value: int | str
    # The share of the cycles that it saves. Until it has been counted, that is a guess.
    saving: float


def find_bottleneck(
    design: Design,
    workload: Workload,
    total: Activity,
    exposed_cycles: Mapping[str, int],
    cycles_of: Callable[[Design, Workload], int],
    least_cycles_of: Callable[[Machine, Workload], int],
) -> Bottleneck:
    """`total` and `exposed_cycles`, by unit, are those of the whole workload on `design`.

    `least_cycles_of` is the roofline, which is far quicker to count than a program.
    """
    sample, shares = workload.typical_batch(), _shares(design, total, exposed_cycles)
    before = cycles_of(design, sample) / sample.tokens

    def counted(change: _Change) -> _Change:
        try:
            if change.setting == "batch":
                changed, work = (
                    design,
                    schedule(sample.sentences * 2, int(change.value), sample.task),
                )
            else:
                changed, work = design.with_settings(_settings(change)), sample
            return change._replace(saving=1 - cycles_of(changed, work) / work.tokens / before)
        except InputError:  # There is no such machine, or the model does not fit it.
            return change._replace(saving=0)

    def bounded(change: _Change) -> _Change:
        """More SRAM cannot matter if even an ideal program would gain little by it."""
        if change.setting != "sram_kib":
            return change
        with suppress(InputError):
            larger = design.with_settings(_settings(change)).machine
            most = 1 - least_cycles_of(larger, sample) / sample.tokens / before
            if most + _SMALL_SAVING < _TELLING_SAVING:
                return change._replace(saving=most)
        return change

    # Each count is a compilation, so the likeliest changes go first.
    largest_share = max(shares, key=shares.__getitem__)
    best = larger_batch = _Change(largest_share, "batch", 2 * len(sample.sentences), 0)
    for change in sorted(map(bounded, _changes(design, shares)), key=_saving, reverse=True):
        if best.saving >= max(change.saving - _SMALL_SAVING, _TELLING_SAVING):
            break
        best = max(best, counted(change), key=_saving)
    if best.saving < _TELLING_SAVING:
        # The limit may be a setting that can grow no further. A batch shares most limits out.
        best = max(best, counted(larger_batch), key=_saving)
    return _described(best, design.machine)


def _shares(design: Design, total: Activity, exposed_cycles: Mapping[str, int]) -> dict[str, float]:
    """Roughly the share of the cycles that each limit accounts for. They overlap."""
    machine, movement = design.machine, total.movement
    memory = movement.dram_bytes / machine.dram_bytes_per_cycle / movement.cycles
    multipliers = total.work.macs / (machine.rows * machine.columns) / movement.cycles
    row_cycles = sum(exposed_cycles.get(unit, 0) for unit in _ROW_UNITS)
    lanes = (row_cycles + movement.array_results / machine.accelerator_lanes) / movement.cycles
    fixed = 1 - max(memory, multipliers) - lanes
    shares = {"multipliers": multipliers, "lanes": lanes, "fixed": fixed}
    return {_memory_limit(machine): memory, **shares}


def _memory_limit(machine: Machine) -> str:
    """Channels that nearly feed the bus leave little to gain without a wider one."""
    fed = machine.dram_bytes_per_cycle / (machine.bus_bits / 8)
    return "dram" if fed < 1 - _TELLING_SAVING else "bus"


def _changes(design: Design, shares: Mapping[str, float]) -> list[_Change]:
    m = design.machine
    array = f"{2 * m.rows}x{m.columns}" if m.rows <= m.columns else f"{m.rows}x{2 * m.columns}"
    if (limit := _memory_limit(m)) == "dram":
        setting, value = "dram_channels", min(2 * m.channels, m.full_rate_channels)
    else:
        setting, value = "bus_bits", 2 * m.bus_bits
    return [
        _Change(limit, setting, value, shares[limit] / 2),
        _Change("multipliers", "array", array, shares["multipliers"] / 2),
        _Change("lanes", "lanes", 2 * m.accelerator_lanes, shares["lanes"] / 2),
        # It may hold the weights, or let more rows share them, and so save nearly all the traffic.
        _Change("sram", "sram_kib", 2 * m.sram_kib, shares[limit]),
        _Change("fixed", "dram_latency_cycles", m.dram_latency_cycles // 2, shares["fixed"] / 2),
    ]


def _settings(change: _Change) -> dict[str, int | str | None]:
    """A wider bus brings the channels that feed it."""
    if change.setting == "bus_bits":
        return {"bus_bits": change.value, "dram_channels": None}
    return {change.setting: change.value}


def _saving(change: _Change) -> float:
    return change.saving


def _described(change: _Change, machine: Machine) -> Bottleneck:
    limit, setting, value, saving = change
    opening = f"{_SUBJECTS[limit]} this machine"
    if saving < _SMALL_SAVING:
        sentence = f"{opening}, but no one setting would make it much faster."
        return Bottleneck(limit=limit, setting=None, value=None, speedup=None, sentence=sentence)
    speedup = 1 / (1 - saving)
    cure = f"a batch of {value}" if setting == "batch" else f"{setting}={value}"
    sentence = f"{opening}, and {cure} would make it about {speedup:.2f} times as fast."
    if setting == "bus_bits":
        channels = replace(machine, bus_bits=int(value)).full_rate_channels
        if channels > machine.channels:
            sentence += f" That bus needs {channels} DRAM channels, not {machine.channels}."
    return Bottleneck(limit=limit, setting=setting, value=value, speedup=speedup, sentence=sentence)
