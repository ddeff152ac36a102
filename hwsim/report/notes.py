"""What must be said beside the figures: what was measured, how, and from which sources."""

from collections.abc import Iterable, Sequence

from hwsim.progress import counted
from hwsim.report.points import short_names, with_float
from hwsim.results.costs import Row
from hwsim.results.records import Results, TechnologyRecord
from hwsim.results.warnings import notices

_MACHINE = "{rows}x{columns} multipliers, {sram_kib:,} KiB of SRAM and a {bus_bits}-bit bus"
# The entries of a technology file, of either format, that each part's figures come from.
_ENTRIES = {
    "Logic": ("logic", "int8_multiply", "int32_add"),
    "SRAM": ("sram", "sram_read_64_bits", "sram_write_64_bits"),
    "DRAM": ("dram_bit",),
    "Float32 arithmetic": ("float32_multiply", "float32_add"),
}


def decoding(beam: int) -> str:
    return "greedy" if beam == 1 else f"beam {beam}"


def subject(results: Results, development: bool = False) -> str:
    """What the points were measured on, or else a search's trials, in one line."""
    name, count = results.testset.name, results.examples
    if results.search and development:
        name, count = results.search.development.name, results.search.development.examples
    if development or results.float32.set == "development":
        name = f"development set {name}"
    elif results.search:
        name = f"test set {name}"
    size = counted(count, results.wording.example)
    if results.context:
        size += f" of {results.context:,} tokens"
    if results.fewest_examples < count and not development:
        size += f", and for some points as few as the first {results.fewest_examples:,}"
    if results.translates:
        return f"{results.model}, {results.pair}, {name} ({size}), {decoding(results.beam)}"
    return f"{results.model}, {name} ({size})"


def caption(results: Results) -> str:
    """The subject and the warnings, for a figure, which will be shown away from the page."""
    return ". ".join([subject(results), *(notice.headline for notice in notices(results))])


def workload_note(results: Results) -> str:
    """What the costs are those of."""
    meaning = results.wording.unit_meaning
    if results.source_tokens and results.output_tokens:
        prompt, new = (counted(n, "token") for n in (results.source_tokens, results.output_tokens))
        return f"The costs are those of generating {new} after a prompt of {prompt}. {meaning}"
    return meaning


def kl_note(results: Results) -> str | None:
    """Older results do not say on how many examples KL was measured."""
    counts = sorted({point.kl_examples for point in results.points if point.kl_examples})
    if not counts:
        return None
    fewest = f"{counts[0]:,} to " if len(counts) > 1 else ""
    drawn = "evenly spread" if results.context else "drawn with a fixed seed"
    return f"KL is measured on {fewest}{counted(counts[-1], results.wording.example)}, {drawn}."


def cost_note(points: Iterable[Row], batch: int, technology: str) -> str:
    return (
        f"Cycles and traffic: {distinct(points, 'cycles_basis')}, at batch {batch}; "
        f"for float32, a roofline estimate.\nEnergy: estimated for {technology}."
    )


def chip_note(points: Sequence[Row]) -> str:
    area, clock = (distinct(points, f"{figure}_basis") for figure in ("area", "clock"))
    if not area:
        return "These results have no area, and their clock is assumed."
    return f"The area is {area}. The clock is {clock}."


def machine_note(rows: Sequence[Row]) -> str:
    """The machine of the first row, which is float32's."""
    first, *others = (_MACHINE.format_map(row.machine.to_dict()) for row in rows)
    if set(others) <= {first}:
        return f"The machine has {first}."
    return f"The machines differ, as the designs' names show. That of float32 has {first}."


def bottlenecks(rows: Iterable[Row]) -> list[str]:
    """What limits each design's machine. Older results do not say."""
    return [f"{r.label or r.name}: {r.bottleneck.sentence}" for r in rows if r.bottleneck]


def sources(technology: TechnologyRecord) -> dict[str, str]:
    """The node and the source of each part's figures. A scaled table's source gives the rule."""
    found, stated = {}, technology.to_dict()
    for part, keys in _ENTRIES.items():
        entries = [stated[key] for key in keys if key in stated]
        nodes = [f"{entry['node_nm']:g} nm: " for entry in entries if "node_nm" in entry]
        found[part] = "".join(nodes) + _listed(entry.get("source") for entry in entries)
    return {part: source for part, source in found.items() if source}


def notes(results: Results) -> list[str]:
    points, technology = results.points, results.technology
    names = {point.name for point in points}
    lines = [
        results.testset.caveat,
        results.bleu_signature and f"sacreBLEU settings: {results.bleu_signature}",
        results.translates and "Cut off: the translations that reached the length limit.",
        kl_note(results),
        workload_note(results),
        cost_note(points, results.batch, technology.name),
        *(f"{part} figures: {source}." for part, source in sources(technology).items()),
        chip_note(points),
        machine_note(with_float(results)),
        *(f"{short} is {name}." for name, short in short_names(results).items() if name in names),
    ]
    return [line for line in lines if isinstance(line, str)]


def distinct(rows: Iterable[Row], key: str) -> str:
    return _listed(getattr(row, key) for row in rows)


def _listed(texts: Iterable[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))
