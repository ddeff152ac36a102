"""Simulates or proves each of a spread of configurations, and writes the table of the outcomes.

    python scripts/verification/configurations.py --out reports/verification

It exits with 1 unless every one passes.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import Any

from tabulate import tabulate

from hwsim import Design, generate, progress, prove, verify
from hwsim.circuit.top_level import OPTIONAL_UNITS, UNITS
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.eda.simulators import require_simulator
from hwsim.eda.verilator import verilator_version
from hwsim_rtl.verilog import RESETS

_SHAPES = ("1x1", "5x3", "1x7", "3x4", "7x1", "2x5", "13x2", "4x4")
_SMALL = {"sram_kib": 8, "dram_latency_cycles": 3, "max_dot_length": 32}
_NARROW = {"bits": 2, "residual_bits": 6, "multiplier_bits": 1, "score_bits": 6, "norm_bits": 4}
_NARROW |= {"reciprocal_bits": 2, "exponential_bits": 2, "table_index_bits": 1, "bus_bits": 32}
_WIDE = {"bits": 16, "multiplier_bits": 24, "score_bits": 24, "norm_bits": 20}
_WIDE |= {"reciprocal_bits": 16, "exponential_bits": 24, "bus_bits": 1024, "array": "3x5"}


@dataclass(frozen=True)
class Case:
    """`checker` is a simulator, or `proof`."""

    top: str
    settings: dict[str, Any] = field(default_factory=dict)
    reset: str = "sync"
    checker: str = "icarus"


def _bringing(top: str) -> dict[str, Any]:
    """The settings with which a design has this unit. An MX element has at most 8 bits."""
    if top == "block_range":
        return {"bits": "mxint8"}
    return {OPTIONAL_UNITS.get(top, "token_ranges"): True}


def cases() -> Iterator[Case]:
    roundings, resets, shapes = cycle(ROUNDING_MODES), cycle(RESETS), cycle(_SHAPES)
    yield Case("array")
    for bits in range(2, 17):
        settings = {"bits": bits, "array": next(shapes), "rounding": next(roundings)}
        yield Case("array", settings | {"max_dot_length": 512}, next(resets))
    for settings in (
        {"bits": "w4a8", "kv_bits": 4, "array": "9x3", "zero_points": False},
        {"bits": "w16a3", "array": "6x2", "accumulator_bits": 13},
    ):
        yield Case("array", settings, next(resets))
    yield Case("array", {"bits": "w5a7", "kv_bits": 5, "array": "3x2"}, "async_low", "verilator")

    for top in UNITS:
        for widths in (_NARROW, _WIDE):
            settings = widths | {"rounding": next(roundings)} | _bringing(top)
            yield Case(top, settings, next(resets))
    for top in ("array", *(unit for unit in UNITS if unit != "append")):
        yield Case(top, {"array": "8x24", "lanes": 8, "max_dot_length": 512} | _bringing(top))

    yield Case("accelerator", {"bits": 6, "array": "3x2", "bus_bits": 64, **_SMALL}, "async_low")

    yield Case("accelerator", {"bits": 4, "array": "2x2", "token_ranges": True}, checker="proof")
    yield Case("array", {"bits": 4, "array": "4x4", "lanes": 4}, checker="proof")
    for bits, shape in ((2, "1x1"), (16, "2x2")):
        settings = {"bits": bits, "array": shape, "rounding": next(roundings)}
        yield Case("array", settings, "async_low", "proof")


def run(case: Case) -> Any:
    design = Design().with_settings(case.settings)
    with tempfile.TemporaryDirectory(prefix="hwsim-") as folder:
        # A fresh design has the default reset, so another style is checked from its file.
        verilog = None
        if case.reset != "sync":
            verilog = generate(design, folder, top=case.top, reset=case.reset)
        if case.checker == "proof":
            return prove(design, top=case.top, verilog=verilog, seconds=600)
        return verify(design, top=case.top, verilog=verilog, simulator=case.checker)


def row(case: Case) -> tuple[bool, list[Any]]:
    start = sum(os.times()[:4])
    check = run(case)
    if case.checker == "proof":
        outcome = f"{check.count('proved')} of {len(check.proofs)} proved"
    else:
        outcome = f"{check.compared - check.mismatches} of {check.compared} equal"
    if not check.passed:
        progress.note(f"{case}\n{check}")
    settings = " ".join(f"`{key}={str(value).lower()}`" for key, value in case.settings.items())
    cells = [f"`{case.top}`", settings or "the defaults", case.reset, case.checker, outcome]
    verdict = "pass" if check.passed else "**FAIL**"
    return check.passed, [*cells, verdict, f"{sum(os.times()[:4]) - start:.1f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, help="a folder for configurations.md")
    arguments = parser.parse_args()
    for simulator in ("icarus", "verilator"):
        require_simulator(simulator)
    passed, rows = zip(*map(row, progress.track(cases(), "checking", " designs")), strict=True)
    headers = ("Top", "Settings", "Reset", "Checked by", "Outcome", "", "CPU s")
    tools = ", ".join(f"{tool} {version(tool)}" for tool in ("amaranth", "cocotb", "pyosys"))
    tools += f" and Verilator {verilator_version()}"
    page = "\n\n".join(
        [
            "# Verified configurations",
            "```sh\npython scripts/verification/configurations.py --out DIR\n```",
            f"{sum(passed)} of {len(rows)} pass, with {tools}.\n"
            "Give each setting to `hwsim verify` after `--set`. A reset other than `sync` was\n"
            "checked on the file that `hwsim generate --reset` wrote. The times leave out what\n"
            "the cache already held.",
            tabulate(rows, headers, "pipe", floatfmt=".1f") + "\n",
        ]
    )
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "configurations.md").write_text(page, encoding="utf-8")
    print(page)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
