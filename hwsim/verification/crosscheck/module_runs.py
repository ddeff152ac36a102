"""The runs that check a mapped array, and what the failure of each one means."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hwsim.progress import counted
from hwsim.verification.crosscheck.cases import Case
from hwsim.verification.crosscheck.diagnosis import Diagnosis, Explanation, diagnose
from hwsim.verification.crosscheck.dumps import INT64, Dump
from hwsim.verification.crosscheck.evidence import CONSTANT
from hwsim.verification.crosscheck.faults import Cause
from hwsim_rtl.benches.files import FORMAT
from hwsim_rtl.benches.portmap import CONSTANTS, PortMap

_STALLS = (0.2, 0.6)
# Longer dot products are played only once.
_SHORT_TILES = 6
_CAUSES = {
    "overlap": Cause("overlap", "the results are right until a job follows another at once"),
    "stalls": Cause(
        "stalls",
        "the results are right until a stream stalls",
        remedy="if its beats must come without gaps, set stalls = false",
    ),
    "reset": Cause(
        "reset",
        "the results are right until a reset comes within a job",
        remedy="if the pipeline is meant to empty itself meanwhile, raise reset_cycles",
    ),
}


def vector_file(content: Mapping[str, Any], cases: Sequence[Case], seed: int) -> dict[str, Any]:
    """Every case once, undisturbed. Then the short ones under each stress that the map allows."""
    ports, rng = PortMap.from_dict(content), np.random.default_rng(seed)
    assert ports.rows and ports.columns
    longest = _SHORT_TILES * ports.rows + 2
    short = [n for n, case in enumerate(cases) if case.inputs[0].codes.shape[1] <= longest]

    def run(stress: str, chosen: Sequence[int], **more: Any) -> dict[str, Any]:
        plain = {"stall": 0.0, "reset_after": 0, "overlap": ports.overlap and stress != "none"}
        return {"stress": stress, "cases": list(chosen), "seed": seed, **plain, **more}

    runs = [run("none", range(len(cases)))]
    if ports.overlap:
        runs.append(run("overlap", short))
    can_stall = ports.stalls and (ports.activations.valid or ports.weights.valid)
    if can_stall or ports.results.ready:
        runs += [run("stalls", short, stall=stall) for stall in _STALLS]
    if ports.reset:
        # The longest of them is the likeliest to be caught with a sum half made.
        case = sorted(short, key=lambda n: cases[n].inputs[0].codes.shape[1])[-1:]
        job = longest + ports.rows + ports.columns + (ports.results.latency or 0)
        moments = {1, 2, 3, ports.rows + 2, *map(int, rng.integers(4, job, 4))}
        runs += [run("reset", case, reset_after=cycles) for cycles in sorted(moments)]
    return {
        "format": FORMAT,
        "bench": "mapped",
        "ports": content,
        "cases": [bench_case(case, ports) for case in cases],
        "runs": runs if cases else [],
        "try_other_maps": True,
    }


def bench_case(case: Case, ports: PortMap) -> dict[str, Any]:
    op: Any = case.op
    wired = (name for name in CONSTANTS if getattr(ports, name).data)
    return {
        "name": op.name,
        "x": case.inputs[0].codes.tolist(),
        "weight": op.weight.tolist(),
        "constants": {n: np.broadcast_to(getattr(op, n), len(op.weight)).tolist() for n in wired},
        "expected": case.expected.codes.tolist(),
    }


def up_to_failure(vectors: dict[str, Any], failed: int, element: str) -> dict[str, Any]:
    """The vectors that are worth a waveform: they end with the case that `element` is of."""
    *before, run = vectors["runs"][: failed + 1]
    names = [vectors["cases"][n]["name"] for n in run["cases"]]
    end = next((n for n, name in enumerate(names, 1) if element.startswith(f"{name}, row ")), None)
    runs = [*before, {**run, "cases": run["cases"][:end]}]
    return {**vectors, "runs": runs, "try_other_maps": False}


def diagnose_report(
    report: Mapping[str, Any], failed: Mapping[str, Any], cases: Sequence[Case], ports: PortMap
) -> Diagnosis:
    """Explain the bench's `report`, of which `failed` is the first run with a mismatch."""
    names = tuple(case.op.name for case in cases)
    if failed["stress"] in _CAUSES:
        played = tuple(names[n] for n in failed["cases"])
        return Diagnosis((Explanation(played, (_CAUSES[failed["stress"]],)),))
    diagnosis = None
    if better := report.get("better_map"):
        rest = _of_results(cases, better["results"])
        # Idle results that are read at the wrong time may resemble the right ones.
        idle = any(cause.kind == CONSTANT for each in rest.explanations for cause in each.causes)
        if not (rest.unexplained or idle) and len(better["results"]) == len(cases):
            first = Explanation(names, _map_mistakes(better["changes"], better["delay"], ports))
            diagnosis = Diagnosis((first, *rest.explanations))
    diagnosis = diagnosis or _of_results(cases, report["results"])
    if report["undriven"]:
        clue = f"nothing drives {', '.join(report['undriven'][:6])}: give each input a key or a tie"
        diagnosis = replace(diagnosis, clues=(*diagnosis.clues, clue))
    return diagnosis


def _of_results(cases: Sequence[Case], results: Sequence[Any]) -> Diagnosis:
    codes = {code for matrix in results for row in matrix for code in row if code is not None}
    if any(code not in INT64 for code in codes):
        names = tuple(case.op.name for case in cases)
        if len(codes) == 1:
            cause = Cause(CONSTANT, f"the output is constant: every result is {codes.pop():#x}")
            return Diagnosis((Explanation(names, (cause,)),))
        clue = "some results have over 63 bits: check results.signed, .lanes and .bits"
        return Diagnosis(unexplained=names, clues=(clue,))
    dumps = {
        case.name: Dump.of([code for row in matrix for code in row])
        for case, matrix in zip(cases, results, strict=False)
    }
    if not dumps:
        return Diagnosis()
    diagnosis, name_of = diagnose(cases, dumps), {case.name: case.op.name for case in cases}

    def for_verify(explanation: Explanation) -> Explanation:
        """Without the options of `compare`."""
        causes = tuple(replace(cause, remedy=None) for cause in explanation.causes)
        operations = tuple(map(name_of.__getitem__, explanation.operations))
        return replace(explanation, operations=operations, causes=causes)

    return replace(
        diagnosis,
        explanations=tuple(map(for_verify, diagnosis.explanations)),
        unexplained=tuple(map(name_of.__getitem__, diagnosis.unexplained)),
    )


def _map_mistakes(changes: Mapping[str, Any], delay: int, ports: PortMap) -> tuple[Cause, ...]:
    causes = []
    if changes:
        keys = " and ".join(f"{key} = {json.dumps(value)}" for key, value in changes.items())
        causes.append(Cause("port map", f"the module behaves as if the map said {keys}"))
    if delay:
        latency, results = ports.results.latency, ports.results
        when = f"{counted(abs(delay), 'cycle')} {'after' if delay > 0 else 'before'}"
        flag = ", ".join(results.valid or results.done) or "they are due"
        remedy = None if latency is None else f"if that is meant, set latency = {latency + delay}"
        causes.append(Cause("offset", f"the results come {when} {flag}", remedy=remedy))
    return tuple(causes)
