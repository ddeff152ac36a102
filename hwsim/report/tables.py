"""The tables of a report, and their plain formats. Each is built once, as text cells."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from tabulate import tabulate

Record = Mapping[str, Any]
Column = tuple[str, Callable[[Record], str]]

TIMES = "\N{MULTIPLICATION SIGN}"
ENERGY_PARTS = {"mac": "MAC", "logic": "Other logic", "sram": "SRAM", "dram": "DRAM"}
_MACHINE = (
    "a {rows}x{columns} array, {sram_kib:,} KiB of SRAM and a {bus_bits}-bit bus, "
    "at {clock_mhz:g} MHz"
)


class Table(NamedTuple):
    """The first column is a name, and the others are figures."""

    headers: list[str]
    rows: list[list[str]]

    def text(self, style: str = "simple") -> str:
        alignment = ["left"] + ["right"] * (len(self.headers) - 1)
        return str(
            tabulate(self.rows, self.headers, style, disable_numparse=True, colalign=alignment)
        )


def passed(check: Record) -> bool:
    """A check that compared nothing has not passed."""
    return bool(check["compared"] > 0 and check["mismatches"] == 0)


def figure(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits, with no exponent unless the value is tiny."""
    if value is None:
        return ""
    if value == 0 or abs(value) < 1e-6:
        return f"{value:.{digits - 1}g}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def _scaled(header: str, key: str, unit: float = 1) -> Column:
    return header, lambda row: figure(row[key] / unit)


def _fixed(header: str, key: str, spec: str = "") -> Column:
    return header, lambda row: format(row[key], spec) if key in row else ""


def _interval(row: Record) -> str:
    return "{:+z.2f} to {:+z.2f}".format(*row["bleu_delta_ci"]) if "bleu_delta_ci" in row else ""


def _verdict(row: Record) -> str:
    if "rtl_check" not in row:
        return ""
    return "equal" if passed(row["rtl_check"]) else "MISMATCH"


def _wide_bits(row: Record) -> str:
    return f"{row['residual_bits']}/{row['accumulator_bits']}" if "residual_bits" in row else ""


def _times(ratio: float) -> str:
    return f"{figure(ratio)}{TIMES}"


def _saving(header: str, key: str) -> Column:
    def ratio(row: Record) -> str:
        return _times(row["float32"][key] / row[key]) if row.get("float32") else ""

    return header, ratio


def _phase(name: str) -> list[Column]:
    return [
        (f"{name.title()} cycles", lambda row: f"{row[name]['cycles'] / row['tokens']:,.0f}"),
        ("Array busy", lambda row: f"{row[name]['utilisation']:.1%}"),
    ]


_NAME = _fixed("Point", "name")
_BLEU = [_fixed("BLEU", "bleu", ".2f"), _fixed("ΔBLEU", "bleu_delta", "+z.2f")]
_INTERVAL: Column = ("95% interval", _interval)
_KL: Column = ("KL", lambda row: figure(row.get("kl"), 2))
_CYCLES = _fixed("Cycles/token", "cycles_per_token", ",.0f")
_RTL: Column = ("RTL", _verdict)
_SIZE = _scaled("Model MB", "weight_bytes", 1e6)
_COMPRESSION: list[Column] = [
    _saving("Compression", "weight_bytes"),
    ("Ideal", lambda row: _times(row["ideal_compression"]) if row.get("float32") else ""),
]
_KV_CACHE = _scaled("KV cache kB", "kv_cache_bytes", 1e3)
_PER_TOKEN = [
    _CYCLES,
    _scaled("µJ/token", "energy_pj_per_token", 1e6),
    _scaled("On-chip µJ", "onchip_energy_pj_per_token", 1e6),
]

SUMMARY = [
    _NAME,
    ("Res./acc. bits", _wide_bits),
    *_BLEU,
    _INTERVAL,
    _KL,
    _SIZE,
    *_PER_TOKEN,
    _RTL,
]
COSTS = [_NAME, _SIZE, *_COMPRESSION, _KV_CACHE, *_PER_TOKEN]
QUALITY = [
    _NAME,
    *_BLEU,
    _INTERVAL,
    _fixed("chrF", "chrf", ".2f"),
    _KL,
    _fixed("Cut off", "capped"),
]
MEMORY: list[Column] = [
    _NAME,
    _scaled("Weights MB", "matrix_bytes", 1e6),
    _scaled("Scales MB", "scale_bytes", 1e6),
    *_COMPRESSION,
    _KV_CACHE,
    _scaled("Activations kB", "peak_activation_bytes", 1e3),
]
ENERGY = [
    _NAME,
    *(_scaled(name, f"{part}_energy_pj_per_token", 1e6) for part, name in ENERGY_PARTS.items()),
    _scaled("On-chip", "onchip_energy_pj_per_token", 1e6),
    _scaled("Total", "energy_pj_per_token", 1e6),
    _saving("Saving", "energy_pj_per_token"),
]
SPEED = [
    _NAME,
    _CYCLES,
    *_phase("encoder"),
    *_phase("decoder"),
    _scaled("Tokens/s", "tokens_per_second"),
]
DATAPATH: list[Column] = [
    _NAME,
    _fixed("Residual bits", "residual_bits"),
    _fixed("Accumulator bits", "accumulator_bits"),
    _fixed("Overflows", "overflows", ","),
    ("Values compared", lambda row: f"{row['rtl_check']['compared']:,}"),
    _RTL,
]
PRODUCTS = [
    _fixed("Product", "name"),
    _fixed("Assigned", "accumulator_bits"),
    _fixed("Worst case", "worst_case_bits"),
    _fixed("Provable", "provable_bits"),
    _fixed("Observed", "observed_bits"),
    _fixed("Overflows", "overflows", ","),
]
TENSORS: list[Column] = [
    _fixed("Tensor", "name"),
    _fixed("Kind", "kind"),
    _fixed("Bits", "bits"),
    ("Lowest", lambda row: figure(row["lowest"])),
    ("Highest", lambda row: figure(row["highest"])),
    ("SNR dB", lambda row: "" if row["snr_db"] is None else f"{row['snr_db']:.1f}"),
    ("Saturated %", lambda row: figure(100 * (row["saturated_share"] or 0), 2)),
]


def build(columns: Sequence[Column], rows: Iterable[Record]) -> Table:
    headers = [header for header, _ in columns]
    return Table(headers, [[cell(row) for _, cell in columns] for row in rows])


def family(point: Record) -> str:
    """What the points that differ only in width have in common, such as `uniform a8 learned`."""
    weight_bits, activation_bits = point["weight_bits"], point["activation_bits"]
    rest = point["name"].removeprefix(f"w{weight_bits}a{activation_bits}").split("-")
    words = [point["scheme"], f"a{activation_bits}" * (weight_bits != activation_bits), *rest]
    return " ".join(dict.fromkeys(filter(None, words)))


def families(results: Record) -> dict[str, list[Record]]:
    """The points of each family by rising width, in whatever order they were measured."""
    members: dict[str, list[Record]] = {}
    for point in results["points"]:
        members.setdefault(family(point), []).append(point)
    return {name: sorted(points, key=itemgetter("weight_bits")) for name, points in members.items()}


def with_float(results: Record) -> list[Record]:
    """The float model's row, and then the points, family by family."""
    points = chain.from_iterable(families(results).values())
    return [{**results["float"], "name": "float32"}, *points]


def records(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """One record for each row of a table that is stored by column."""
    return [dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def search(beam: int) -> str:
    return "greedy" if beam == 1 else f"beam {beam}"


def subject(results: Record) -> str:
    """What was measured, in one line."""
    return (
        f"{results['model']}, {results['pair']}, {results['testset']['name']} "
        f"({counted(results['sentences'], 'sentence')}), {search(results['beam'])}"
    )


def cost_note(points: Iterable[Record], batch: int, technology: str) -> str:
    bases = "; ".join(dict.fromkeys(point["cycles_basis"] for point in points))
    return (
        f"Cycles and traffic: {bases}, at batch {batch}; for float32, a roofline estimate.\n"
        f"Energy: estimated for {technology}."
    )


def machine_note(rows: Sequence[Record]) -> str:
    """The machine of the first row, which is float32's."""
    first, *others = (_MACHINE.format_map(row["machine"]) for row in rows)
    if set(others) <= {first}:
        return f"The machine has {first}."
    return f"The machines differ, as the designs' names show. That of float32 has {first}."


def notes(results: Record) -> list[str]:
    """What must be said beside the figures."""
    return [
        *filter(None, [results["testset"]["caveat"]]),
        f"BLEU: {results['bleu_signature']}",
        cost_note(results["points"], results["batch"], results["technology"]["name"]),
        machine_note(with_float(results)),
    ]


def markdown(title: str, table: Table, remarks: Iterable[str]) -> str:
    def literal(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>&|#~$]", r"\\\g<0>", " ".join(text.split()))

    return "\n\n".join([literal(title), table.text("pipe"), *map(literal, remarks)]) + "\n"


def as_markdown(results: Record) -> str:
    return markdown(subject(results), build(SUMMARY, with_float(results)), notes(results))


def as_latex(results: Record) -> str:
    """A booktabs table. The notes are comments, for the author to put into a caption."""
    table = build(SUMMARY, with_float(results)).text("latex_booktabs")
    comments = (f"% {' '.join(line.split())}\n" for line in (subject(results), *notes(results)))
    return "".join(comments) + table.replace("Δ", r"$\Delta$").replace("µ", r"$\mu$") + "\n"


def as_csv(results: Record) -> str:
    """Every single figure of every row, unrounded, under its key in results.json."""

    def flat(row: Record) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        for key, value in row.items():
            if key == "bleu_delta_ci":
                cells.update(zip(("bleu_delta_low", "bleu_delta_high"), value, strict=False))
            elif key in ("encoder", "decoder", "rtl_check", "numerics", "machine"):
                cells.update({f"{key}.{inner}": item for inner, item in value.items()})
            else:
                cells[key] = value
        cells.update(model=results["model"], pair=results["pair"])
        cells.update(testset=results["testset"]["name"], caveat=results["testset"]["caveat"])
        return {key: _cell(v) for key, v in cells.items() if isinstance(v, int | float | str)}

    rows = [flat(row) for row in with_float(results)]
    headers = list(dict.fromkeys(key for row in (*rows[1:], rows[0]) for key in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, headers, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _cell(value: float | str) -> float | str:
    """Text that a spreadsheet would take for a formula is marked as text."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        else value
    )
