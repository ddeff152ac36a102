"""A characterization's measurements, as a page of Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

from hwsim.report.exports import markdown
from hwsim.report.tables import Table, figure

Record = dict[str, Any]


def render(record: Record) -> str:
    widths, accelerators = record["widths"], record["accelerators"]
    [held_out] = (point for point in widths if not point["fitted"])
    compared = sum(p["check"]["compared"] for p in (*widths, *record["shapes"], *accelerators))
    paragraphs = [
        f"# {_plain(record['technology'])}",
        f"Logic: {_plain(record['logic_source'])}, for a clock of {record['clock_ns']:g} ns. "
        f"SRAMs: {_plain(record['sram_source'])}.",
        f"{_plain(record['note'])} Every netlist equalled the golden model, in {compared:,} "
        "comparisons in all. A path with a † misses the clock.",
        "## The array",
        f"Energy is that of logic and SRAM together, on {_plain(widths[0]['stimulus'])}. *Block* "
        "has a full block of rows, as in the encoder, and *one row* is as in decoding. *Zeros* is "
        "the energy of the first layer with all-zero activations, over that with the real ones.",
        _arrays([*widths, *record["shapes"]]),
        "## The accelerator",
        "Logic and SRAM in µm², by unit.",
        _areas(accelerators),
        f"Energy in pJ a cycle, by unit, on {_plain(accelerators[0]['stimulus'])}.",
        _energies(accelerators),
        "## How well the technology file fits",
        f"{held_out['name']} was kept out of the array's fit. These are its layers, in nJ.",
        _held_out(held_out),
        "For every design: the error of its logic's area, and of its worst layer's energy.",
        _errors([*widths, *record["shapes"], *accelerators]),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _plain(text: str) -> str:
    return markdown(text).strip()


def _path(point: Record) -> str:
    mark = "" if point["meets_clock"] else "†"
    return f"{point['critical_path_ns']:.3f}{mark}"


def _error(predicted: float, measured: float) -> str:
    return f"{predicted / measured - 1:+.1%}"


def _arrays(points: Sequence[Record]) -> str:
    headers = ["Design", "Logic µm²", "SRAM µm²", "Path ns", "pJ/MAC, block", "pJ/MAC, one row"]
    rows = (
        [
            p["name"],
            *(f"{p[key]:,.0f}" for key in ("logic_area_um2", "sram_area_um2")),
            _path(p),
            *(figure(p[key]) for key in ("energy_pj_per_mac", "one_row_energy_pj_per_mac")),
            f"{p['zero_activations_share']:.0%}",
        ]
        for p in points
    )
    return _table([*headers, "Zeros"], rows)


def _by_unit(points: Sequence[Record], amounts: Any, spell: Any) -> list[list[str]]:
    """A row for each unit and one for the total. Each design has a column of logic and of SRAM."""
    rows = {
        unit: [amount for p in points for amount in amounts(p, p["units"][unit])]
        for unit in points[0]["units"]
    }
    rows["total"] = list(map(sum, zip(*rows.values(), strict=True)))
    return [[unit, *(spell(x) if x else "" for x in row)] for unit, row in rows.items()]


def _headers(points: Sequence[Record]) -> list[str]:
    return ["Unit", *(name for p in points for name in (p["name"], "SRAM"))]


def _areas(points: Sequence[Record]) -> str:
    rows = _by_unit(
        points, lambda _, unit: (unit["logic_area_um2"], unit["sram_area_um2"]), "{:,.0f}".format
    )
    rows.append(["critical path, ns", *(cell for p in points for cell in (_path(p), ""))])
    return _table(_headers(points), rows)


def _energies(points: Sequence[Record]) -> str:
    keys = ("logic_energy_pj", "sram_energy_pj")
    rows = _by_unit(points, lambda p, unit: (unit[key] / p["cycles"] for key in keys), figure)
    for name, key in (("pJ/MAC", "energy_pj_per_mac"), ("mW", "power_mw")):
        rows.append([f"{name} in all", *(cell for p in points for cell in (figure(p[key]), ""))])
    return _table(_headers(points), rows)


def _held_out(point: Record) -> str:
    rows = (
        [
            s["layer"],
            str(s["rows"]),
            f"{s['use']['cycles']:,}",
            *(figure(s[key] / 1e3) for key in ("energy_pj", "predicted_pj")),
            _error(s["predicted_pj"], s["energy_pj"]),
        ]
        for s in point["samples"]
    )
    return _table(["Layer", "Rows", "Cycles", "Gates", "Predicted", "Error"], rows)


def _errors(points: Sequence[Record]) -> str:
    def worst(samples: Sequence[Record]) -> str:
        pairs = [(s["predicted_pj"], s["energy_pj"]) for s in samples]
        return _error(*max(pairs, key=lambda pair: abs(pair[0] / pair[1] - 1))) if pairs else ""

    rows = (
        [
            f"{p['top']} of {p['name']}",
            _error(p["predicted_logic_area_um2"], p["logic_area_um2"]),
            worst(p.get("samples", ())),
        ]
        for p in points
    )
    return _table(["Circuit", "Area", "Energy"], rows)


def _table(headers: list[str], rows: Iterable[list[str]]) -> str:
    return markdown(Table(headers, list(rows))).strip()
