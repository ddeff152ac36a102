"""A cell library, from one Liberty file or several."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from hwsim import progress
from hwsim.cache import cached_json, fingerprint
from hwsim.cost.technologies.sram_fit import RealMacro
from hwsim.errors import InputError
from hwsim.files import MIB, read_text
from hwsim.synthesis.cells import CLOCK_GATE, FLOP, GATE, Cell, Tables
from hwsim.synthesis.liberty_cells import read_cell
from hwsim.synthesis.liberty_macros import read_macro
from hwsim.synthesis.liberty_syntax import Group, parse
from hwsim.synthesis.liberty_units import Header

MAX_LIBERTY_BYTES = 128 * MIB
Paths = str | Path | Sequence[str | Path]
# The most pins that one net drives, unless it is a clock.
FAN_OUT = 10
BUFFER, INVERTER = 0b10, 0b01
NAND, _NOR, _AND, _OR = 0b0111, 0b0001, 0b1000, 0b1110


@dataclass(frozen=True)
class Library:
    """The cells that the mapper may use, smallest first, and the SRAM macros."""

    name: str
    volts: float
    # The units of the first file of cells, in which a timing tool reads constraints.
    time_unit_ns: float
    load_unit_pf: float
    # Where on an edge it measures delays and slews, by Liberty's names.
    thresholds: dict[str, float] = field(repr=False)
    cells: list[Cell] = field(repr=False)
    macros: list[RealMacro] = field(repr=False)

    def gates(self, inputs: int, truth: int) -> list[Cell]:
        return [cell for cell in self.cells if cell.computes(inputs, truth)]

    @property
    def flop(self) -> Cell:
        return next(cell for cell in self.cells if cell.kind == FLOP)

    @property
    def clock_gate(self) -> Cell | None:
        return next((cell for cell in self.cells if cell.kind == CLOCK_GATE), None)

    @property
    def nand(self) -> Cell:
        """The smallest two-input NAND, or what stands in for it: the measure of a library."""
        return next(cell for truth in (NAND, _NOR, _AND, _OR) for cell in self.gates(2, truth))

    @property
    def unit_load_pf(self) -> float:
        return float(np.mean(self.nand.capacitance_pf))

    @cached_property
    def buffer(self) -> Cell:
        """Of the small buffers, the quickest to drive a full fan-out."""
        buffers = self.gates(1, BUFFER)
        small = (cell for cell in buffers if cell.area_um2 <= 1.5 * buffers[0].area_um2)
        return min(small, key=lambda cell: self._driving(cell, "delay", FAN_OUT))

    @property
    def edge_ns(self) -> float:
        """The slew of the clock, the inputs and the SRAMs' outputs: a buffer's, with four loads."""
        return self._driving(self.buffer, "slew", 4)

    def _driving(self, cell: Cell, figure: str, loads: int) -> float:
        tables = [getattr(arc, figure) for arc in cell.arcs]
        sharpest = [table.down[0] for table in tables]
        return float(
            Tables(tables).at(np.arange(len(tables)), sharpest, loads * self.unit_load_pf).mean()
        )


def load_library(paths: Paths, dont_use: Sequence[str] = ()) -> Library:
    """Read Liberty files, plain or gzipped. `dont_use` has patterns of cells to leave out."""
    files = [Path(p).expanduser() for p in ([paths] if isinstance(paths, str | Path) else paths)]
    if not files:
        raise InputError("there is no cell library: give one Liberty file or more")
    contents = {file: read_liberty(file) for file in files}
    parts = [
        part
        for file, content in contents.items()
        for part in cached_json(
            "liberty",
            fingerprint(content),
            lambda: _parse(file, content),  # noqa: B023
        )
    ]
    _check_one_voltage(parts)
    cells = [Cell.from_json(stored) for stored in _joined(parts, "cells")]
    macros = [RealMacro(**stored) for stored in _joined(parts, "macros")]
    for pattern in [dont_use] if isinstance(dont_use, str) else dont_use:
        if not any(fnmatchcase(name, pattern) for part in parts for name in part["names"]):
            raise InputError(f"no cell is named {pattern}: give a name, or a pattern with * and ?")
        cells = [cell for cell in cells if not fnmatchcase(cell.name, pattern)]
        macros = [macro for macro in macros if not fnmatchcase(macro.name, pattern)]
    logic = [part for part in parts if part["cells"]] or parts
    library = Library(
        _shared_name([part["name"] for part in logic]),
        logic[0]["volts"],
        logic[0]["time_unit_ns"],
        logic[0]["load_unit_pf"],
        logic[0]["thresholds"],
        sorted(cells, key=lambda cell: (cell.area_um2, cell.name)),
        sorted(macros, key=lambda macro: macro.name),
    )
    _check_complete(library, ", ".join(map(str, contents)))
    for part in parts:
        if not part["cells"] and not part["macros"]:
            progress.note(
                f"nothing in {part['name']} is used: it has no gate or flip-flop, and no clocked "
                "SRAM with the groups memory, memory_read and memory_write"
            )
    return library


def _shared_name(names: list[str]) -> str:
    """The words that all the names begin with: `asap7`, for `asap7_AO` and `asap7_OA`."""
    words = zip(*(name.split("_") for name in names), strict=False)
    shared = [same[0] for same in takewhile(lambda same: len(set(same)) == 1, words)]
    return "_".join(shared) or " + ".join(sorted(names))


def read_liberty(file: Path) -> bytes:
    # Liberty is ASCII, but its comments come in any encoding.
    return read_text(file, MAX_LIBERTY_BYTES, "surrogateescape").encode(errors="surrogateescape")


def _parse(file: Path, content: bytes) -> list[dict[str, Any]]:
    try:
        with progress.bar(f"reading {file.name}", len(content), " bytes") as bar:
            groups = parse(content, bar.update)
    except ValueError as error:
        raise InputError(f"{file} is not valid Liberty: {error}; check the file") from error
    if not groups or any(group.kind != "library" or not group.name for group in groups):
        raise InputError(f"{file} is not valid Liberty: it has no library group")
    return [_read_library(file, group) for group in groups]


def _read_library(file: Path, group: Group) -> dict[str, Any]:
    place, cells, macros = "", [], []
    try:
        header = Header(group)
        for cell_group in progress.track(group.groups("cell"), f"reading {file.name}", " cells"):
            place = f" in the cell {cell_group.name}"
            if macro := read_macro(cell_group, header):
                macros.append(macro._asdict())
            elif cell := read_cell(cell_group, header):
                cells.append(vars(cell))
    except ValueError as error:
        raise InputError(f"{file} is broken{place}: {error}") from error
    return {
        "name": group.name,
        "volts": header.volts,
        "time_unit_ns": header.ns,
        "load_unit_pf": header.pf,
        "thresholds": header.thresholds,
        "names": [cell_group.name for cell_group in group.groups("cell")],
        "cells": cells,
        "macros": macros,
    }


def _check_one_voltage(parts: list[dict[str, Any]]) -> None:
    first = parts[0]
    for part in parts:
        if not np.isclose(part["volts"], first["volts"]):
            raise InputError(
                f"{first['name']} is for {first['volts']:g} V and {part['name']} for "
                f"{part['volts']:g} V: give the files of one corner"
            )


def _joined(parts: list[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    cells: dict[str, dict[str, Any]] = {}
    for part in parts:
        for stored in part[kind]:
            if cells.setdefault(stored["name"], stored) != stored:
                raise InputError(
                    f"the cell {stored['name']} is defined twice, and differently in "
                    f"{part['name']}: give the files of one corner"
                )
    return list(cells.values())


def _check_complete(library: Library, files: str) -> None:
    needs = {
        "an inverter": library.gates(1, INVERTER),
        "a buffer": library.gates(1, BUFFER),
        "a two-input NAND, NOR, AND or OR": any(
            library.gates(2, truth) for truth in (NAND, _NOR, _AND, _OR)
        ),
        "a rising-edge D flip-flop": any(cell.kind == FLOP for cell in library.cells),
    }
    if lacking := [need for need, found in needs.items() if not found]:
        raise InputError(
            f"the cells of {files} lack {' and '.join(lacking)} that may be used: "
            "give every Liberty file of the library"
        )
    if not any(cell.powers for cell in library.cells if cell.kind == GATE):
        progress.note(f"{library.name} has no internal_power tables, so its energy is understated")
