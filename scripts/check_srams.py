"""Prints the tables of reports/synthesis/sram.md: hwsim's SRAM figures beside real macros'.

    python scripts/check_srams.py CELLS.lib MACRO.lib...

The first table leaves each of the given macros out of the fit in turn. The others are of the
macros in published-macros.toml.
"""

import argparse
from statistics import geometric_mean

from tabulate import tabulate

from hwsim.cost.technologies import sram_fit
from hwsim.cost.technologies.sram_fit import RealMacro
from hwsim.synthesis.library import load_library

HEADINGS = {
    "area_um2": "Area µm²",
    "read_pj": "Read pJ",
    "write_pj": "Write pJ",
    "access_ns": "Access ns",
    "leakage_mw": "Leakage mW",
}


def held_out(macros: list[RealMacro]) -> str:
    """Each macro's own figure, and how far a fit to the others is from it."""

    def cell(name: str, macro: RealMacro) -> str:
        if name not in macro.figures:
            return ""
        value, known = macro.figures[name], [each for each in macros if name in each.figures]
        shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        if len(known) == 1:
            return shown
        return f"{shown} ({sram_fit.held_out_error(name, macro, known):+.1%})"

    rows = [
        [f"{m.words:,} x {m.bits}", m.ports, *(cell(name, m) for name in HEADINGS)]
        for m in sorted(macros, key=lambda m: (m.ports, m.words * m.bits, m.bits))
    ]
    return tabulate(rows, ["Words x bits", "Ports", *HEADINGS.values()], "github")


def against_scaling() -> str:
    """The geometric mean of each process's macros over the estimate for a library without any."""

    def cell(name: str, process: sram_fit.Process) -> str:
        law = sram_fit.estimated_law(name, process.scaling)
        known = [m for m in process.macros if name in m.figures]
        ratios = [m.figures[name] / law.at(m.words, m.bits, m.ports) for m in known]
        return f"{geometric_mean(ratios):.2f}" if ratios else ""

    rows = [[p.name, *(cell(name, p) for name in HEADINGS)] for p in sram_fit.published_processes()]
    headers = ["Process", *(heading.split()[0] for heading in HEADINGS.values())]
    return tabulate(rows, headers, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the SRAM model with real macros.")
    parser.add_argument("liberty", nargs="+", help="a cell library's files, and its macros'")
    library = load_library(parser.parse_args().liberty)
    print(f"### {library.name}\n\n{held_out(library.macros)}\n")
    for process in sram_fit.published_processes():
        print(f"### {process.name}, as published\n\n{held_out(process.macros)}\n")
    print(f"### Published macros over the estimate\n\n{against_scaling()}")


if __name__ == "__main__":
    main()
