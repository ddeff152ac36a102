"""What must be said beside the figures: what was measured, how, and from which sources."""

from collections.abc import Iterable, Sequence

from hwsim.progress import counted
from hwsim.report.points import short_names, with_float
from hwsim.results.costs import EstimateRecord, Row
from hwsim.results.records import Results, Scored, TechnologyRecord
from hwsim.results.warnings import notices

_MACHINE = "{rows}x{columns} multipliers, {sram_kib:,} KiB of SRAM and a {bus_bits}-bit bus"
_EARLIER_PRICES = (
    "An earlier release counted these costs. It gave no power and priced DRAM by the bit alone, "
    "and its accumulators are those that the model needs, not those of the generated array."
)
# The entries of a technology file, of either format, that each part's figures come from.
_ENTRIES = {
    "Logic": ("logic", "int8_multiply", "int32_add"),
    "SRAM": ("sram", "sram_read_64_bits", "sram_write_64_bits"),
    "DRAM": ("dram_bit",),
    "Float32 arithmetic": ("float32_multiply", "float32_add"),
}


IDEAL_FLOAT = "float32 has no program, so its costs are those of an ideal machine: its roofline."


def decoding(beams: Iterable[int]) -> str:
    return _and("greedy" if beam == 1 else f"beam {beam}" for beam in sorted(beams))


def batching(batches: Iterable[int]) -> str:
    """As in `at batch 1 and 4`."""
    return f"at batch {_and(map(str, sorted(batches)))}"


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
        return f"{results.model}, {results.pair}, {name} ({size}), {decoding(results.beams)}"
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


def cost_note(points: Iterable[Row], batches: Iterable[int], technology: str) -> str:
    return (
        f"Cycles and traffic: {distinct(points, 'cycles_basis')}, {batching(batches)}.\n"
        f"Energy: estimated for {technology}. {IDEAL_FLOAT}"
    )


def price_notes(points: Sequence[Row]) -> list[str]:
    """Each of the points' notes once. It names its points, unless it holds for all."""
    names_of: dict[str, list[str]] = {}
    for point in points:
        for note in point.notes if point.power_w else [_EARLIER_PRICES]:
            names_of.setdefault(note, []).append(point.label or point.name)
    return [
        note if len(names) == len(points) else f"{', '.join(names)}: {note}"
        for note, names in names_of.items()
    ]


def chip_note(points: Sequence[Row]) -> str:
    area, clock = (distinct(points, f"{figure}_basis") for figure in ("area", "clock"))
    return f"The area is {area}. The clock is {clock}."


def machine_note(rows: Sequence[Row]) -> str:
    """The machine of the first row, which is float32's."""
    first, *others = (_MACHINE.format_map(row.machine.to_dict()) for row in rows)
    if set(others) <= {first}:
        return f"The machine has {first}."
    return f"The machines differ, as the designs' names show. That of float32 has {first}."


def baseline_note(rows: Sequence[Scored | EstimateRecord]) -> str | None:
    """How the first row, which is float32's, is run, if the others are not all run alike."""
    first = rows[0]
    if not (first.batch and first.beam):
        return None
    said = []
    if any(row.batch != first.batch for row in rows):
        said.append(f"batch {first.batch}")
    if any(row.beam != first.beam for row in rows):
        said.append(f"beam {first.beam}")
    return f"The row of float32 is for {_and(said)}." if said else None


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
        cost_note(points, results.batches, technology.name),
        *(f"{part} figures: {source}." for part, source in sources(technology).items()),
        any(p.dram_part for p in points) and "Each DRAM figure's source is in results.json.",
        chip_note(points),
        machine_note(with_float(results)),
        baseline_note([results.float32, *points]),
        *(f"{short} is {name}." for name, short in short_names(results).items() if name in names),
    ]
    return [line for line in lines if isinstance(line, str)]


def distinct(rows: Iterable[Row], key: str) -> str:
    return _listed(getattr(row, key) for row in rows)


def _and(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last


def _listed(texts: Iterable[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))
