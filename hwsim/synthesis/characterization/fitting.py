"""Fits the prices of cost/counting/gate_counts.py's terms to measurements."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from hwsim.cost.counting import gate_counts
from hwsim.cost.counting.gate_counts import BUSY_UNITS, OTHER_UNITS, ArrayUse, Terms
from hwsim.cost.technologies.characterized import Characterized, Logic
from hwsim.cost.technologies.figures import Entry
from hwsim.cost.technologies.loading import load_technology
from hwsim.cost.technologies.sram import SramTable
from hwsim.eda.yosys import require_yosys
from hwsim.synthesis.asic import scaling_to
from hwsim.synthesis.characterization.measuring import Measured, Point
from hwsim.synthesis.library import Library
from hwsim.synthesis.result import CAVEAT
from hwsim_rtl import isa

# How hard each area price is pulled to the mean. It settles those that the points leave open.
_PULL = 0.02
# What adds less than this share to a unit's idle cycle is left out of the file.
_NEGLIGIBLE = 0.02


class _UnitSample(NamedTuple):
    """All the cycles of a phase in which the same one unit is busy, or none is, or several are."""

    cycles: int
    # The busy cycles of each of `isa.UNITS`.
    busy: list[int]
    beats: Terms
    pj_per_mm2: Terms


def fit(measured: Measured, library: Library, srams: SramTable, node_nm: float) -> Characterized:
    """The points that are held out play no part."""
    arrays = [point for point in (*measured.widths, *measured.shapes) if point.fitted]
    accelerators = [point for point in measured.accelerators if point.fitted]
    scaling, published = scaling_to(library), load_technology()
    paths = _slowest(
        (point.circuit.config.activation_bits, point.record["critical_path_ns"]) for point in arrays
    )
    after_sums = _slowest(
        (point.circuit.config.accumulator_bits, point.record["after_sums_ns"]) for point in arrays
    )
    records = [point.record for point in (*arrays, *accelerators)]
    cycle_prices, beat_prices = _unit_prices(accelerators)
    logic = Logic(
        node_nm=node_nm,
        source=f"{library.name} at {library.volts:g} V, mapped by Yosys {require_yosys()} and "
        f"simulated on tensors of {measured.model}",
        clock_target_ns=measured.clock_ns,
        leakage_mw_per_mm2=_short(
            fmean(1e6 * each["leakage_mw"] / each["logic_area_um2"] for each in records)
        ),
        bits=list(paths),
        array_path_ns=list(paths.values()),
        other_path_ns=_short(max(point.record["other_path_ns"] for point in accelerators)),
        after_sram_ns=_short(max(point.record["after_sram_ns"] for point in accelerators)),
        sum_bits=list(after_sums),
        after_sums_ns=list(after_sums.values()),
        after_read_ns=_slowest(
            path for point in accelerators for path in point.record["after_read_ns"].items()
        ),
        um2_per_gate=_area_prices(arrays, accelerators),
        array_pj=_array_prices(arrays),
        cycle_pj_per_mm2=cycle_prices,
        beat_pj_per_mm2=beat_prices,
    )

    def scaled(entry: Entry) -> Entry:
        return Entry(_short(entry.pj * scaling.energy), f"{entry.source}, scaled to the logic")

    return Characterized(
        name=f"{library.name} ({node_nm:g} nm)",
        note=f"The logic is fitted to synthesis at {node_nm:g} nm. The float units "
        f"are {scaling}. {CAVEAT}",
        logic=logic,
        sram=srams,
        float32_multiply=scaled(published.float32_multiply),
        float32_add=scaled(published.float32_add),
    )


def _prices(amounts: Sequence[Terms], totals: Sequence[float], pull: float = 0) -> Terms:
    """The prices from 0 up that give the least squares of the relative errors."""
    shares = np.array([list(terms.values()) for terms in amounts]) / np.array(totals)[:, None]
    mean_price = 1 / shares.sum(axis=1).mean()
    scale = np.maximum(shares.max(axis=0), np.finfo(float).tiny)
    rows = np.vstack([shares, pull / mean_price * np.eye(len(scale))]) / scale
    prices, _ = nnls(rows, np.append(np.ones(len(shares)), np.full(len(scale), pull)))
    return dict(zip(amounts[0], map(_short, prices / scale), strict=True))


def _area_prices(arrays: Sequence[Point], accelerators: Sequence[Point]) -> dict[str, Terms]:
    gates = {"array": [gate_counts.array_gates(point.circuit.config) for point in arrays]}
    areas = {"array": [point.record["logic_area_um2"] for point in arrays]}
    for point in accelerators:
        for unit, terms in gate_counts.unit_gates(point.circuit.config).items():
            gates.setdefault(unit, []).append(terms)
            areas.setdefault(unit, []).append(point.record["units"][unit]["logic_area_um2"])
    return {unit: _prices(gates[unit], areas[unit], _PULL) for unit in gates}


def _array_prices(arrays: Sequence[Point]) -> Terms:
    events, spent_pj = [], []
    for point in arrays:
        idle = {"use": {"cycles": 1}, "dynamic_pj": point.record["idle_pj"]}
        for sample in (*point.record["samples"], idle):
            events.append(gate_counts.array_events(point.circuit.config, ArrayUse(**sample["use"])))
            spent_pj.append(sample["dynamic_pj"])
    return _prices(events, spent_pj)


def _unit_prices(accelerators: Sequence[Point]) -> tuple[dict[str, Terms], dict[str, Terms]]:
    """For each unit outside the array: its energy per mm² in a cycle, and in each kind of beat."""
    samples = [list(_unit_samples(point)) for point in accelerators]
    beats = list(samples[0][0].beats)
    cycle_prices: dict[str, Terms] = {busy: {} for busy in BUSY_UNITS}
    beat_prices: dict[str, Terms] = {beat: {} for beat in beats}
    for unit in OTHER_UNITS:
        idle_prices, rows = [], []
        for own in (own for own in samples if unit in own[0].pj_per_mm2):
            idle_prices.append(min(each.pj_per_mm2[unit] / each.cycles for each in own))
            for each in own:
                added = each.pj_per_mm2[unit] - idle_prices[-1] * each.cycles
                # This weight gives the least squares of the errors of single cycles.
                rows.append(np.array([*each.busy, *each.beats.values(), added]) / each.cycles**0.5)
        idle, table = fmean(idle_prices), np.array(rows)
        prices = nnls(table[:, :-1], table[:, -1])[0]
        prices[prices < _NEGLIGIBLE * idle] = 0
        by_busy_unit = dict(zip(isa.UNITS, prices, strict=False))
        for busy in BUSY_UNITS:
            cycle_prices[busy][unit] = _short(idle + by_busy_unit.get(busy, 0))
        for beat, price in zip(beats, prices[len(isa.UNITS) :], strict=True):
            if price:
                beat_prices[beat][unit] = _short(price)
    return cycle_prices, beat_prices


def _unit_samples(point: Point) -> Iterator[_UnitSample]:
    areas_mm2 = {unit: each["logic_area_um2"] / 1e6 for unit, each in point.record["units"].items()}
    for trial, phases in zip(point.trials, point.record["trials"], strict=True):
        for phase, spent in phases.items():
            for busy, movement in trial.by_busy_unit(phase).items():
                yield _UnitSample(
                    movement.cycles,
                    [movement.busy_cycles[unit] for unit in isa.UNITS],
                    gate_counts.unit_beats(point.circuit.config, movement),
                    {unit: pj / areas_mm2[unit] for unit, pj in spent[busy]["dynamic_pj"].items()},
                )


def _slowest(paths: Iterable[tuple[Any, float]]) -> dict[Any, float]:
    """The longest of each key's paths, in the order of the keys."""
    return {key: _short(ns) for key, ns in sorted(paths)}


def _short(value: float) -> float:
    return float(f"{value:.4g}")
