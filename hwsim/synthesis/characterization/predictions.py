"""The content of measurements.json: each measurement, beside what a technology predicts of it.

Predictions come from the functions that price an estimate. Both sides have the leakage of the
clock period at which the circuit was simulated, and neither has any SRAM.
"""

from dataclasses import replace

from hwsim.cost.counting.gate_counts import ArrayUse, array_gates
from hwsim.cost.pricing.chip import Chip
from hwsim.cost.pricing.energy import price_activity
from hwsim.cost.technologies.characterized import Characterized
from hwsim.synthesis.characterization.measuring import Measured, Point, Record

FORMAT = 2


def record(measured: Measured, technology: Characterized) -> Record:
    return {
        "format": FORMAT,
        "technology": technology.name,
        "note": technology.note,
        "logic_source": technology.logic.source,
        "sram_source": technology.sram.source,
        "clock_ns": measured.clock_ns,
        "widths": [_array(point, technology) for point in measured.widths],
        "shapes": [_array(point, technology) for point in measured.shapes],
        "accelerators": [_accelerator(point, technology) for point in measured.accelerators],
    }


def _named(point: Point) -> Record:
    return {"top": point.circuit.top, "name": point.name, "fitted": point.fitted, **point.record}


def _array(point: Point, technology: Characterized) -> Record:
    found, config = _named(point), point.circuit.config
    area_um2 = technology.logic_um2("array", array_gates(config))
    leakage_mw = technology.logic.leakage_mw_per_mm2 * area_um2 / 1e6

    def compared(sample: Record) -> Record:
        use = ArrayUse(**sample["use"])
        nanoseconds = use.cycles * found["period_ns"]
        return sample | {
            "energy_pj": sample["dynamic_pj"] + found["leakage_mw"] * nanoseconds,
            "predicted_pj": technology.array_pj(config, use) + leakage_mw * nanoseconds,
        }

    samples = list(map(compared, found["samples"]))
    return found | {"predicted_logic_area_um2": area_um2, "samples": samples}


def _accelerator(point: Point, technology: Characterized) -> Record:
    found, config = _named(point), point.circuit.config
    areas_um2 = technology.areas_um2(config)
    chip = Chip(
        technology=technology,
        config=config,
        machine=replace(point.circuit.design.machine, clock_mhz=1e3 / found["period_ns"]),
        clock_limit=None,
        logic_mm2={unit: um2 / 1e6 for unit, um2 in areas_um2.items()},
        sram_mm2={},
    )
    samples = []
    for trial, phases in zip(point.trials, found.pop("trials"), strict=True):
        for phase, activity in trial.activities().items():
            parts, predicted = phases[phase].values(), price_activity(activity, chip)
            cycles = sum(part["cycles"] for part in parts)
            by_unit = {unit: sum(part["dynamic_pj"][unit] for part in parts) for unit in areas_um2}
            leakage_pj = found["leakage_mw"] * cycles * found["period_ns"]
            array_share = found["units"]["array"]["logic_area_um2"] / found["logic_area_um2"]
            samples.append(
                {
                    "model": trial.model.family,
                    "phase": phase,
                    "cycles": cycles,
                    "dynamic_pj": by_unit,
                    "energy_pj": sum(by_unit.values()) + leakage_pj,
                    "predicted_pj": predicted.mac_pj + predicted.logic_pj,
                    "array_pj": by_unit["array"] + array_share * leakage_pj,
                    "predicted_array_pj": predicted.mac_pj,
                }
            )
    units = {
        unit: figures | {"predicted_logic_area_um2": areas_um2[unit]}
        for unit, figures in found["units"].items()
    }
    predicted_um2 = sum(areas_um2.values())
    return found | {"predicted_logic_area_um2": predicted_um2, "units": units, "samples": samples}
