"""A characterization's measurements, as a page of Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

from hwsim.report.exports import markdown
from hwsim.report.tables import Table, figure

Record = dict[str, Any]

_PHASES = {"encode": "encoder", "prefill": "prompt", "decode_step": "decoding step"}


def render(record: Record) -> str:
    arrays, accelerators = [*record["widths"], *record["shapes"]], record["accelerators"]
    points = [*arrays, *accelerators]
    held_out = [point for point in points if not point["fitted"]]
    paragraphs = [
        f"# {_plain(record['technology'])}",
        f"Logic: {_plain(record['logic_source'])}, for a clock of {record['clock_ns']:g} ns.",
        f"{_plain(record['note'])} Every netlist equalled the golden model, in "
        f"{sum(point['compared'] for point in points):,} comparisons in all.",
        "Every figure here is of logic alone. The technology file's SRAMs are these: "
        f"{_plain(record['sram_source'])}.",
        "## Designs that were kept out of the fit",
        "*Gates* is the gate-level measurement, and *predicted* is what the technology file gives. "
        "Energy is that of all the runs below together.",
        _totals(held_out),
        "Each run, in nJ. An array multiplies real layers, with a block of rows as in the encoder, "
        "and with one row as in decoding. An accelerator runs a miniature model with random "
        "weights.",
        _runs(held_out),
        "## Designs that were fitted",
        _totals([point for point in points if point["fitted"]]),
        "## The array",
        f"Energy is that of {_plain(arrays[0]['samples'][0]['layer'])}. *Zeros* is its dynamic "
        "energy with all-zero activations, over that with the real ones. *Idle* is what the clock "
        "takes in a cycle without work. A path with a † misses the clock.",
        _arrays(arrays, record["clock_ns"]),
        "## The accelerator",
        "Area in µm², by unit, and the error of its prediction.",
        _areas(accelerators, record["clock_ns"]),
        "Dynamic energy in pJ per cycle, by unit, over all of each accelerator's runs.",
        _energies(accelerators),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _plain(text: str) -> str:
    return markdown(text).strip()


def _error(predicted: float, measured: float) -> str:
    return f"{predicted / measured - 1:+.1%}"


def _path(point: Record, clock_ns: float) -> str:
    mark = "†" if point["critical_path_ns"] > clock_ns else ""
    return f"{point['critical_path_ns']:.3f}{mark}"


def _in_nj(predicted_pj: float, measured_pj: float) -> list[str]:
    return [
        figure(measured_pj / 1e3),
        figure(predicted_pj / 1e3),
        _error(predicted_pj, measured_pj),
    ]


def _totals(points: Sequence[Record]) -> str:
    def row(point: Record) -> list[str]:
        area, predicted_area = point["logic_area_um2"], point["predicted_logic_area_um2"]
        pairs = [(each["predicted_pj"], each["energy_pj"]) for each in point["samples"]]
        return [
            f"{point['top']} of {point['name']}",
            *(f"{area:,.0f}", f"{predicted_area:,.0f}", _error(predicted_area, area)),
            *_in_nj(*map(sum, zip(*pairs, strict=True))),
            _error(*max(pairs, key=lambda pair: abs(pair[0] / pair[1] - 1))),
        ]

    headers = ["Circuit", "Gates µm²", "Predicted", "Error", "Gates nJ", "Predicted", "Error"]
    return _table([*headers, "Worst run"], map(row, points))


def _runs(points: Sequence[Record]) -> str:
    def rows(point: Record, run: Record) -> list[list[str]]:
        whole = _in_nj(run["predicted_pj"], run["energy_pj"])
        if point["top"] == "array":
            shape = "one row" if run["rows"] == 1 else f"{run['rows']} rows"
            return [
                [point["name"], f"{run['layer']}, {shape}", f"{run['use']['cycles']:,}", *whole]
            ]
        name = f"{run['model']}, {_PHASES[run['phase']]}"
        array = run["predicted_array_pj"], run["array_pj"]
        rest = run["predicted_pj"] - array[0], run["energy_pj"] - array[1]
        return [
            [point["name"], name, f"{run['cycles']:,}", *whole],
            ["", "of which the array", "", *_in_nj(*array)],
            ["", "and the other units", "", *_in_nj(*rest)],
        ]

    listed = (row for point in points for run in point["samples"] for row in rows(point, run))
    return _table(["Design", "Run", "Cycles", "Gates", "Predicted", "Error"], listed)


def _arrays(points: Sequence[Record], clock_ns: float) -> str:
    def row(point: Record) -> list[str]:
        block = point["samples"][0]
        one_row = next(each for each in point["samples"] if each["rows"] == 1)
        return [
            point["name"],
            f"{point['logic_area_um2']:,.0f}",
            _path(point, clock_ns),
            *(figure(each["energy_pj"] / each["use"]["macs"]) for each in (block, one_row)),
            f"{point['zero_activations_share']:.0%}",
            figure(point["idle_pj"]),
        ]

    headers = ["Design", "µm²", "Path ns", "pJ/MAC, block", "pJ/MAC, one row", "Zeros", "Idle pJ"]
    return _table(headers, map(row, points))


def _unit_names(points: Sequence[Record]) -> list[str]:
    return sorted({unit for point in points for unit in point["units"]})


def _areas(points: Sequence[Record], clock_ns: float) -> str:
    def cells(part: Record | None) -> list[str]:
        if part is None:
            return ["", ""]
        area = part["logic_area_um2"]
        return [f"{area:,.0f}", _error(part["predicted_logic_area_um2"], area)]

    rows = [
        [unit, *(cell for point in points for cell in cells(point["units"].get(unit)))]
        for unit in _unit_names(points)
    ]
    rows.append(["total", *(cell for point in points for cell in cells(point))])
    rows.append(["critical path, ns", *(x for p in points for x in (_path(p, clock_ns), ""))])
    return _table(["Unit", *(name for p in points for name in (p["name"], "Error"))], rows)


def _energies(points: Sequence[Record]) -> str:
    def per_cycle(point: Record, units: Sequence[str]) -> str:
        runs = point["samples"]
        pj = sum(run["dynamic_pj"].get(unit, 0) for run in runs for unit in units)
        return figure(pj / sum(run["cycles"] for run in runs)) if pj else ""

    names = _unit_names(points)
    rows = [[unit, *(per_cycle(point, [unit]) for point in points)] for unit in names]
    rows.append(["total", *(per_cycle(point, names) for point in points)])
    return _table(["Unit", *(point["name"] for point in points)], rows)


def _table(headers: list[str], rows: Iterable[list[str]]) -> str:
    return markdown(Table(headers, list(rows))).strip()
