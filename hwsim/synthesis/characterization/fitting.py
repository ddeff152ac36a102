"""Fits the prices of cost/counting/gate_counts.py's terms to measurements, and tests the fit."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from scipy.optimize import nnls

from hwsim.cost.counting import gate_counts, lane_gates
from hwsim.cost.counting.gate_counts import ArrayUse, Terms
from hwsim.cost.technologies.characterized import Characterized, Logic
from hwsim.cost.technologies.figures import Entry
from hwsim.cost.technologies.loading import load_technology
from hwsim.synthesis.asic import scaling_to
from hwsim.synthesis.characterization.measuring import Measured, Point, Record
from hwsim.synthesis.gate_level import Target
from hwsim.synthesis.result import CAVEAT

FORMAT = 1
# How hard each area price is pulled to the mean. It settles those that the points leave open.
_PULL = 0.02
# A design without a token_range unit gives it the activity of this one, which works alike.
_LIKE_TOKEN_RANGE = "norm"
_NOT_LISTED = ("format", "cells", "caveat", "sram_source", "library", "cycle_pj")


def fit(measured: Measured, target: Target, node_nm: float) -> Characterized:
    library, arrays, accelerators = target.library, measured.fitted_arrays, measured.accelerators
    scaling, published = scaling_to(library), load_technology()
    paths: dict[int, float] = {}
    for circuit, record in arrays:
        bits = circuit.design.numerics.weight_bits
        paths[bits] = max(paths.get(bits, 0), record["critical_path_ns"])
    leakages = (
        r["energy_pj"]["leakage"] / (r["cycles"] * r["period_ns"]) / r["logic_area_um2"] * 1e6
        for _, r in (*arrays, *accelerators)
    )
    samples = [(circuit.config, each) for circuit, r in arrays for each in r["samples"]]
    logic = Logic(
        node_nm=node_nm,
        source=f"{library.name} at {library.volts:g} V, mapped by Yosys "
        f"{arrays[0].record['tools']['yosys']} and simulated on tensors of {measured.model}",
        clock_target_ns=target.clock_ns or 0,
        leakage_mw_per_mm2=_short(fmean(leakages)),
        bits=sorted(paths),
        array_path_ns=[_short(paths[bits]) for bits in sorted(paths)],
        other_path_ns=_short(max(r["other_path_ns"] for _, r in accelerators)),
        after_sram_ns=_short(max(r["after_sram_ns"] for _, r in accelerators)),
        um2_per_gate=_area_prices(measured),
        array_pj=_prices(
            [gate_counts.array_events(config, ArrayUse(**each["use"])) for config, each in samples],
            [each["dynamic_pj"] for _, each in samples],
        ),
        cycle_pj_per_mm2=_cycle_prices(accelerators),
    )

    def scaled(entry: Entry) -> Entry:
        return Entry(_short(entry.pj * scaling.energy), f"{entry.source}, scaled to the logic")

    return Characterized(
        name=f"{library.name} ({node_nm:g} nm)",
        note=f"The logic is fitted to synthesis at {node_nm:g} nm. The float units "
        f"are {scaling}. {CAVEAT}",
        logic=logic,
        sram=target.srams,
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


def _area_prices(measured: Measured) -> dict[str, Terms]:
    ranges = measured.token_range
    arrays = [(circuit.config, record) for circuit, record in measured.fitted_arrays]
    # The accelerators' arrays are the ones that have lanes.
    arrays += [(circuit.config.array, r["units"]["array"]) for circuit, r in measured.accelerators]
    prices = {
        "array": _prices(
            [gate_counts.array_gates(config) for config, _ in arrays],
            [record["logic_area_um2"] for _, record in arrays],
            _PULL,
        ),
        "token_range": _prices(
            [{"gates": lane_gates.token_range(ranges.circuit.config, alone=True)}],
            [ranges.record["logic_area_um2"]],
        ),
    }
    gates = [gate_counts.unit_gates(circuit.config) for circuit, _ in measured.accelerators]
    for unit in (unit for unit in gates[0] if unit not in prices):
        areas = [record["units"][unit]["logic_area_um2"] for _, record in measured.accelerators]
        prices[unit] = _prices([each[unit] for each in gates], areas)
    return prices


def _cycle_prices(accelerators: Sequence[Point]) -> dict[str, Terms]:
    def price(record: Record, busy: str, unit: str) -> float:
        spent = record["cycle_pj"]
        if "token_range" not in spent and "token_range" in (busy, unit):
            if unit in ("token_range", _LIKE_TOKEN_RANGE):
                busy, unit = (unit if busy == unit else "sequencer"), _LIKE_TOKEN_RANGE
            busy = busy.replace("token_range", _LIKE_TOKEN_RANGE)
        return float(spent[busy][unit] / record["units"][unit]["logic_area_um2"] * 1e6)

    return {
        busy: {
            unit: _short(max(fmean(price(record, busy, unit) for _, record in accelerators), 0))
            for unit in gate_counts.OTHER_UNITS
        }
        for busy in gate_counts.BUSY_UNITS
    }


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def record(measured: Measured, technology: Characterized) -> Record:
    """The content of measurements.json: each measurement, beside what the file predicts of it."""

    def listed(point: Point, gates: dict[str, Terms]) -> Record:
        found: dict[str, Any] = {k: v for k, v in point.record.items() if k not in _NOT_LISTED}
        found["critical_path"] = {key: found["critical_path"][key] for key in ("start", "end")}
        areas = (technology.logic_um2(unit, terms) for unit, terms in gates.items())
        return found | {"predicted_logic_area_um2": sum(areas)}

    def array(point: Point) -> Record:
        config, samples = point.circuit.config, []
        for sample in point.record["samples"]:
            use = ArrayUse(**sample["use"])
            logic_pj = technology.array_pj(config, use, point.record["period_ns"])
            samples.append(
                sample | {"predicted_pj": logic_pj + technology.array_sram_pj(config, use)}
            )
        fitted = point is not measured.held_out
        gates = {"array": gate_counts.array_gates(config)}
        return listed(point, gates) | {"fitted": fitted, "samples": samples}

    return {
        "format": FORMAT,
        "technology": technology.name,
        "note": technology.note,
        "logic_source": technology.logic.source,
        "sram_source": technology.sram.source,
        "clock_ns": technology.logic.clock_target_ns,
        "widths": list(map(array, measured.widths)),
        "shapes": list(map(array, measured.shapes)),
        "accelerators": [
            listed(point, gate_counts.unit_gates(point.circuit.config))
            for point in measured.accelerators
        ],
    }
