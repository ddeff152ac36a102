"""The tables of a report. Each is built once, as text cells, for every format."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from hwsim.report.points import context_lengths
from hwsim.results.costs import Row
from hwsim.results.records import Point, Results, Trial

# A header, and what gives a row's cell. That is empty if the row has no such figure.
Column = tuple[str, Callable[[Any], str]]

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


def _column(header: str, key: str, show: Callable[[Any], str] = str) -> Column:
    return header, lambda row: "" if (value := getattr(row, key, None)) is None else show(value)


def _scaled(header: str, key: str, unit: float = 1) -> Column:
    return _column(header, key, lambda value: figure(value / unit))


def _fixed(header: str, key: str, spec: str = "") -> Column:
    return _column(header, key, lambda value: format(value, spec))


def _wide_bits(row: Row) -> str:
    return f"{row.residual_bits}/{row.accumulator_bits}" if isinstance(row, Point) else ""


def _times(ratio: float) -> str:
    return f"{figure(ratio)}{TIMES}"


def _of_programs(column: Column) -> Column:
    """Blank for float32, which has no program. Its speed stands only beside other rooflines."""
    header, cell = column
    return header, lambda row: "" if row.name == "float32" else cell(row)


def _gain(header: str, key: str, *, more_is_better: bool = False) -> Column:
    """How many times better a design is than float32 on the same machine."""

    def ratio(row: Row) -> str:
        baseline, own = getattr(getattr(row, "float32", None), key, None), getattr(row, key)
        if not (baseline and own):
            return ""
        return _times(own / baseline if more_is_better else baseline / own)

    return header, ratio


def _idle_dram(row: Row) -> str:
    kinds = row.dram_pj_per_token_by_kind
    return figure((kinds.get("refresh", 0) + kinds.get("standby", 0)) / 1e6) if kinds else ""


def _kl(header: str, key: str) -> Column:
    return _column(header, key, lambda kl: figure(kl, 2))


def _scores(results: Results) -> list[Column]:
    metric, columns = results.metric, []
    if results.context:
        columns.append(_fixed("Windows", "examples", ","))
    columns.append(_column(metric.title, "score", metric.text))
    if results.fewest_examples < results.examples or len(results.beams) > 1:
        columns.append(_column("Its float32", "float_score", metric.text))
    columns.append(_column(f"Δ{metric.name}", "delta", metric.delta_text))
    if metric.is_relative:
        columns.append(("Change", _relative_change))
    interval = _column("95% interval", "interval", lambda ends: metric.delta_text(*ends))
    return [
        *columns,
        interval,
        _column("Budget", "verdict"),
        _fixed("Agreement", "agreement", ".2%"),
    ]


def _relative_change(row: Row) -> str:
    if not (isinstance(row, Trial) and row.float_score):
        return ""
    ratio = row.score / row.float_score
    if ratio < 10:
        return f"{ratio - 1:+z.2%}"
    return _times(ratio) if ratio < 1e6 else f"{ratio:.1e}{TIMES}"


def _cut_off(results: Results) -> list[Column]:
    return [_fixed("Cut off", "capped", ",")] if results.translates else []


def _energies(unit: str) -> list[Column]:
    return [
        _scaled(f"µJ/{unit}", "energy_pj_per_token", 1e6),
        _scaled("On-chip µJ", "onchip_energy_pj_per_token", 1e6),
    ]


def _cycles(unit: str) -> Column:
    return _of_programs(_fixed(f"Cycles/{unit}", "cycles_per_token", ",.0f"))


def _rate(unit: str) -> Column:
    return _of_programs(_scaled(f"{unit.title()}s/s", "tokens_per_second"))


def _roofline_rate(unit: str) -> Column:
    return _scaled(f"Roofline {unit}s/s", "roofline_tokens_per_second")


def _efficiency(unit: str) -> list[Column]:
    return [
        _scaled(f"J/{unit}", "energy_pj_per_token", 1e12),
        _scaled("TOPS/W", "tops_per_watt"),
        _scaled("On-chip TOPS/W", "onchip_tops_per_watt"),
    ]


def _multiplier_bits(row: Row) -> str:
    return f"{row.machine.max_weight_bits}x{row.machine.max_activation_bits}"


def _utilisation(row: Row) -> str:
    """From the counts, since older files lack `mac_utilisation`."""
    macs = sum(phase.macs for phase in row.phases.values())
    return f"{macs / (row.cycles * row.machine.multipliers):.1%}"


def _phase(name: str) -> list[Column]:
    return [
        (f"{name.title()} cycles", lambda row: f"{row.phases[name].cycles / row.tokens:,.0f}"),
        ("Utilization", lambda row: f"{row.phases[name].utilisation:.1%}"),
    ]


NAME: Column = ("Point", lambda row: row.label or row.name)
_KL = _kl("KL", "kl")
_RTL = _column("RTL", "rtl_check", lambda check: "equal" if check.passed else "MISMATCH")
_SIZE = _scaled("Model MB", "weight_bytes", 1e6)
_BITS = _fixed("Bits/weight", "bits_per_weight", ".2f")
_COMPRESSION: list[Column] = [
    _gain("Compression", "weight_bytes"),
    ("Ideal", lambda row: _times(row.ideal_compression) if hasattr(row, "float32") else ""),
]
# A classifier has none.
_KV_CACHE = _column(
    "KV cache kB", "kv_cache_bytes", lambda size: figure(size / 1e3) if size else ""
)
_AREA = _scaled("Area mm²", "area_mm2")
_AREAS = [_AREA, _scaled("Logic mm²", "logic_area_mm2"), _scaled("SRAM mm²", "sram_area_mm2")]
_CLOCK = _scaled("Clock MHz", "clock_mhz")
_LATENCY = _of_programs(_scaled("Latency ms", "latency_ms"))
_FIRST_TOKEN = _of_programs(_scaled("First token ms", "first_token_ms"))
_WATTS = _of_programs(_scaled("Watts", "power_w"))
_CHANNELS = _fixed("Channels", "dram_channels")
_PHY = _scaled("PHY mm²", "dram_interface_mm2")
_BANDWIDTH = _of_programs(_scaled("GB/s", "dram_gb_per_second"))

INTERNAL_WIDTHS: list[Column] = [
    _fixed("Setting", "setting"),
    _fixed("Default", "default"),
    _fixed("Chosen", "chosen"),
    _kl("KL that it adds", "kl"),
]
BLOCK_SIZES: list[Column] = [
    ("Block", lambda row: str(row.weight_block or "a whole row")),
    _kl("Predicted KL", "kl"),
    _fixed("Relative cost", "relative_cost", ".3f"),
]
MEMORY: list[Column] = [
    NAME,
    _scaled("Weights MB", "matrix_bytes", 1e6),
    _scaled("Scales MB", "scale_bytes", 1e6),
    _BITS,
    *_COMPRESSION,
    _KV_CACHE,
    _scaled("Activations kB", "peak_activation_bytes", 1e3),
]
ENERGY = [
    NAME,
    *(_scaled(name, f"{part}_energy_pj_per_token", 1e6) for part, name in ENERGY_PARTS.items()),
    _scaled("On-chip", "onchip_energy_pj_per_token", 1e6),
    _scaled("Total", "energy_pj_per_token", 1e6),
    _scaled("Idle chip", "idle_energy_pj_per_token", 1e6),
    ("Idle DRAM", _idle_dram),
]
CHIP = [
    NAME,
    *_AREAS,
    _CLOCK,
    _fixed("DRAM", "dram"),
    _CHANNELS,
    _PHY,
    _scaled("Image MB", "image_bytes", 1e6),
]
DATAPATH: list[Column] = [
    NAME,
    ("Multiplier bits", _multiplier_bits),
    _fixed("Residual bits", "residual_bits"),
    _fixed("Accumulator bits", "accumulator_bits"),
    _fixed("Overflows", "overflows", ","),
    ("Values compared", lambda row: f"{row.rtl_check.compared:,}"),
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
    _scaled("Lowest", "lowest"),
    _scaled("Highest", "highest"),
    _fixed("SNR dB", "snr_db", ".1f"),
    ("Saturated %", lambda row: figure(100 * (row.saturated_share or 0), 2)),
]


def summary(results: Results) -> list[Column]:
    bits: Column = ("Res./acc. bits", _wide_bits)
    unit, scores = results.wording.unit, [*_scores(results), _KL, *_cut_off(results)]
    if results.context:  # Its scores need more room, and it has a table of its own for speed.
        return [NAME, *scores, _BITS, _SIZE, *_energies(unit), _AREA, _RTL]
    sizes = [_SIZE] if results.search else [_BITS, _SIZE]  # A search's verdicts take that room.
    return [NAME, bits, *scores, *sizes, _cycles(unit), *_energies(unit), _AREA, _RTL]


def quality(results: Results) -> list[Column]:
    chrf, changed = _fixed("chrF", "chrf", ".2f"), _fixed("Changed", "changed", ",")
    return [NAME, *_scores(results), chrf, _KL, changed, *_cut_off(results)]


def trials(results: Results) -> list[Column]:
    kls = _KL, _kl("Predicted KL", "predicted_kl")
    costs = _BITS, _SIZE, *_energies(results.wording.unit), _AREA, _LATENCY, _WATTS
    return [NAME, *_scores(results), *kls, *_cut_off(results), *costs]


def details(results: Results) -> list[Column]:
    """What the page shows when the pointer rests on a point of a figure."""
    costs = *_energies(results.wording.unit), _BITS, _SIZE, _KV_CACHE, _AREA, _LATENCY, _WATTS
    array = _column("Array", "machine", lambda machine: f"{machine.rows}x{machine.columns}")
    sram = _column("SRAM KiB", "machine", lambda machine: f"{machine.sram_kib:,}")
    return [NAME, *_scores(results), _KL, *_cut_off(results), *costs, array, sram, _CHANNELS, _PHY]


def generation(results: Results) -> list[Column]:
    """A language model's speed, and the KV cache of one sequence at several lengths."""
    caches = (
        _scaled(f"KV MB at {length:,}", "kv_bytes_per_token", 1e6 / length)
        for length in context_lengths(results)
    )
    return [NAME, _FIRST_TOKEN, _rate("token"), *caches]


def costs(unit: str) -> list[Column]:
    """`unit` is what the task's costs are given per, here and below."""
    return [NAME, _BITS, _SIZE, *_COMPRESSION, _KV_CACHE, _cycles(unit), *_energies(unit)]


def roofline(unit: str) -> list[Column]:
    """Every row as an ideal program, which is the one way to compare float32 with the others."""
    return [
        NAME,
        ("Roofline cycles", lambda row: f"{row.roofline_cycles / row.tokens:,.0f}"),
        _of_programs(("Reached", lambda row: f"{row.roofline_cycles / row.cycles:.0%}")),
        _roofline_rate(unit),
        _gain("Speed-up", "roofline_tokens_per_second", more_is_better=True),
        _scaled("Roofline µJ", "roofline_energy_pj_per_token", 1e6),
        _gain("Saving", "roofline_energy_pj_per_token"),
    ]


def power(unit: str) -> list[Column]:
    onchip = _of_programs(_scaled("On-chip W", "onchip_power_w"))
    speed = _rate(unit), _LATENCY, _FIRST_TOKEN
    return [NAME, *speed, _WATTS, onchip, _BANDWIDTH, *_efficiency(unit)]


def chip_in_full(unit: str) -> list[Column]:
    """The chip, its speed and its power as one table, for LaTeX, whose headers take less room."""
    speed = _LATENCY, _FIRST_TOKEN, _rate(unit), _roofline_rate(unit)
    return [NAME, *_AREAS, _CLOCK, *speed, _CHANNELS, _BANDWIDTH, _WATTS, *_efficiency(unit)]


def cycles(points: Sequence[Row], unit: str) -> list[Column]:
    """For designs alone, and not for float32."""
    phases = (column for name in points[0].phases for column in _phase(name))
    lanes = _fixed("Lanes", "lanes")
    return [NAME, lanes, _cycles(unit), ("MAC utilization", _utilisation), *phases]


def parts(header: str) -> list[Column]:
    """For the units or the layers of one design."""
    return [
        _fixed(header, "name"),
        _fixed("Program", "program"),
        _fixed("Exposed cycles", "cycles", ","),
        _fixed("Share", "share", ".1%"),
        _fixed("Busy cycles", "busy_cycles", ","),
        _fixed("DRAM bytes", "dram_bytes", ","),
    ]


def build(columns: Sequence[Column], rows: Iterable[Any]) -> Table:
    """A column that no row has a value for is left out."""
    cells = [[cell(row) for _, cell in columns] for row in rows]
    kept = [n for n in range(len(columns)) if not cells or any(row[n] for row in cells)]
    return Table([columns[n][0] for n in kept], [[row[n] for n in kept] for row in cells])
