"""The tables of a report. Each is built once, as text cells, for every format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from hwsim.results.schema import passed

Record = Mapping[str, Any]
Column = tuple[str, Callable[[Record], str]]

TIMES = "\N{MULTIPLICATION SIGN}"
ENERGY_PARTS = {"mac": "MAC", "logic": "Other logic", "sram": "SRAM", "dram": "DRAM"}


class Table(NamedTuple):
    """The first column is a name, and the others are figures."""

    headers: list[str]
    rows: list[list[str]]

    def text(self, style: str = "simple") -> str:
        alignment = ["left"] + ["right"] * (len(self.headers) - 1)
        return str(
            tabulate(self.rows, self.headers, style, disable_numparse=True, colalign=alignment)
        )

    def transposed(self) -> "Table":
        headers, *rows = map(list, zip(self.headers, *self.rows, strict=True))
        return Table(headers, rows)


def figure(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits, with no exponent unless the value is tiny."""
    if value is None:
        return ""
    if value == 0 or abs(value) < 1e-6:
        return f"{value:.{digits - 1}g}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def _scaled(header: str, key: str, unit: float = 1) -> Column:
    return header, lambda row: "" if row.get(key) is None else figure(row[key] / unit)


def _fixed(header: str, key: str, spec: str = "") -> Column:
    return header, lambda row: format(row[key], spec) if key in row else ""


def interval(row: Record) -> str:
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


def _clock(row: Record) -> str:
    """The first release had no timing, and took the machine's clock as given."""
    return figure(row.get("clock_mhz") or row["machine"]["clock_mhz"])


def _phase(name: str) -> list[Column]:
    return [
        (f"{name.title()} cycles", lambda row: f"{row[name]['cycles'] / row['tokens']:,.0f}"),
        ("Array busy", lambda row: f"{row[name]['utilisation']:.1%}"),
    ]


NAME: Column = ("Point", lambda row: row.get("label", row["name"]))
_BLEU = [_fixed("BLEU", "bleu", ".2f"), _fixed("ΔBLEU", "bleu_delta", "+z.2f")]
_INTERVAL: Column = ("95% interval", interval)
_KL: Column = ("KL", lambda row: figure(row.get("kl"), 2))
_CYCLES = _fixed("Cycles/token", "cycles_per_token", ",.0f")
_RTL: Column = ("RTL", _verdict)
_SIZE = _scaled("Model MB", "weight_bytes", 1e6)
_COMPRESSION: list[Column] = [
    _saving("Compression", "weight_bytes"),
    ("Ideal", lambda row: _times(row["ideal_compression"]) if row.get("float32") else ""),
]
_KV_CACHE = _scaled("KV cache kB", "kv_cache_bytes", 1e3)
_AREA = _scaled("Area mm²", "area_mm2")
_CUT_OFF = _fixed("Cut off", "capped", ",")
_BUDGET = _fixed("Budget", "verdict")
_LATENCY = _scaled("Latency ms", "latency_ms")
_ENERGIES = [
    _scaled("µJ/token", "energy_pj_per_token", 1e6),
    _scaled("On-chip µJ", "onchip_energy_pj_per_token", 1e6),
]
_PER_TOKEN = [_CYCLES, *_ENERGIES]

SUMMARY = [
    NAME,
    ("Res./acc. bits", _wide_bits),
    *_BLEU,
    _INTERVAL,
    _BUDGET,
    _KL,
    _CUT_OFF,
    _SIZE,
    *_PER_TOKEN,
    _AREA,
    _RTL,
]
COSTS = [NAME, _SIZE, *_COMPRESSION, _KV_CACHE, *_PER_TOKEN]
QUALITY = [
    NAME,
    *_BLEU,
    _INTERVAL,
    _BUDGET,
    _fixed("chrF", "chrf", ".2f"),
    _KL,
    _fixed("Changed", "changed", ","),
    _CUT_OFF,
]
CHIP = [
    NAME,
    _AREA,
    _scaled("Logic mm²", "logic_area_mm2"),
    _scaled("SRAM mm²", "sram_area_mm2"),
    ("Clock MHz", _clock),
    _LATENCY,
    _scaled("Tokens/s", "tokens_per_second"),
    _scaled("J/token", "energy_pj_per_token", 1e12),
    _scaled("TOPS/W", "tops_per_watt"),
    _scaled("On-chip TOPS/W", "onchip_tops_per_watt"),
]
TRIALS: list[Column] = [
    NAME,
    *_BLEU,
    _INTERVAL,
    _BUDGET,
    _KL,
    ("Predicted KL", lambda row: figure(row["predicted_kl"], 2)),
    _CUT_OFF,
    _SIZE,
    *_ENERGIES,
    _AREA,
    _LATENCY,
]
INTERNAL_WIDTHS: list[Column] = [
    _fixed("Setting", "setting"),
    _fixed("Default", "default"),
    _fixed("Chosen", "chosen"),
    ("KL that it adds", _KL[1]),
]
# What the page shows when the pointer rests on a point of a figure.
DETAILS = [
    NAME,
    *_BLEU,
    _INTERVAL,
    _BUDGET,
    _KL,
    _CUT_OFF,
    *_ENERGIES,
    _SIZE,
    _KV_CACHE,
    _AREA,
    _LATENCY,
    ("Array", lambda row: "{rows}x{columns}".format_map(row["machine"])),
    ("SRAM KiB", lambda row: f"{row['machine']['sram_kib']:,}"),
]
MEMORY: list[Column] = [
    NAME,
    _scaled("Weights MB", "matrix_bytes", 1e6),
    _scaled("Scales MB", "scale_bytes", 1e6),
    *_COMPRESSION,
    _KV_CACHE,
    _scaled("Activations kB", "peak_activation_bytes", 1e3),
]
ENERGY = [
    NAME,
    *(_scaled(name, f"{part}_energy_pj_per_token", 1e6) for part, name in ENERGY_PARTS.items()),
    _scaled("On-chip", "onchip_energy_pj_per_token", 1e6),
    _scaled("Total", "energy_pj_per_token", 1e6),
    _saving("Saving", "energy_pj_per_token"),
]
SPEED = [NAME, _CYCLES, *_phase("encoder"), *_phase("decoder")]
DATAPATH: list[Column] = [
    NAME,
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
    """A column that no row has a value for is left out."""
    cells = [[cell(row) for _, cell in columns] for row in rows]
    kept = [n for n in range(len(columns)) if not cells or any(row[n] for row in cells)]
    return Table([columns[n][0] for n in kept], [[row[n] for n in kept] for row in cells])


def records(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """One record for each row of a table that is stored by column."""
    return [dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)]
