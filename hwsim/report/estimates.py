"""What `hwsim estimate` prints and writes. docs/cost.md gives its keys."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from hwsim.compiler.executable import ADDRESSABLE_BYTES
from hwsim.files import OutputFolder
from hwsim.progress import counted
from hwsim.report import exports, notes, tables
from hwsim.report.terminal import POINT_NAMES, cost_tables, explained
from hwsim.results.costs import Costs, EstimateRecord, Part, Row
from hwsim.results.folder import TIMELINE, to_json
from hwsim.results.warnings import cut_off
from hwsim.tasks.registry import TASKS

_ROOFLINE = "roofline"
_CONTEXT_LENGTHS = (256, 1024, 4096)
_PART_TERMS = {
    "unit": (
        "For the whole text. Exposed: the cycles in which the next instruction waited for this "
        "unit, which add up to the total. Busy: all the cycles in which it had work, which overlap "
        "those of other units. Both include its waits for memory."
    ),
    "layer": "A cycle counts for the layer whose instruction was waited for.",
}


def joined(estimates: Sequence[EstimateRecord]) -> EstimateRecord:
    """The first design's figures, and under `points` those of every design."""
    # A setting that is stated at this model's default gives the same point as none.
    points = list({point.name: point for point in estimates}.values())
    return points[0].replace(points=points)


def as_text(record: EstimateRecord, out: str | Path | None = None) -> str:
    totals = "\n".join(
        f"{point.name} in all: {point.cycles:,} cycles, {point.dram_bytes:,} bytes to and "
        f"from DRAM, {tables.figure(point.energy_pj / 1e6)} µJ"
        for point in record.points
    )
    parts = []
    if len(record.points) == 1:
        parts = [explained(_parts(record, by), terms) for by, terms in _PART_TERMS.items()]
    heading = f"{_subject(record)}\n{POINT_NAMES}"
    views = "Add --out DIR for a roofline plot, and a timeline that opens in Perfetto."
    if out:
        views = (
            f"The roofline plot is {Path(out, _ROOFLINE)}.png. The timeline of {record.name} is "
            f"{Path(out, TIMELINE)}: open it at ui.perfetto.dev."
        )
    limits = "\n".join(notes.bottlenecks(record.points))
    tables_and_notes = [
        *cost_tables(_rows(record), TASKS[record.task].wording.unit),
        *parts,
        totals,
        *_notes(record),
    ]
    prices = "\n".join(notes.price_notes(record.points))
    return "\n\n".join(filter(None, [heading, *tables_and_notes, views, prices, limits]))


def _parts(record: EstimateRecord, by: str) -> tables.Table:
    """Where one design's cycles and traffic go, by unit or by layer, and their total."""

    def row(name: str, program: str, part: Part | Costs) -> SimpleNamespace:
        share = part.cycles / record.cycles
        return SimpleNamespace(**dict(part) | {"name": name, "program": program, "share": share})

    rows = [
        row(name, program, part)
        for program, parts in record.breakdown.items()
        for name, part in getattr(parts, f"{by}s").items()
    ]
    return tables.build(tables.parts(by.title()), [*rows, row("Total", "", record)])


def as_markdown(record: EstimateRecord) -> str:
    rows = _rows(record)
    unit = TASKS[record.task].wording.unit
    shown = tables.build(tables.costs(unit), rows), *exports.cost_blocks(rows, unit)
    return exports.markdown(_subject(record), *shown, *_notes(record))


def save(record: EstimateRecord, timeline: str, folder: OutputFolder) -> None:
    # matplotlib takes a second to import, and printing does not need it.
    from hwsim.report.figures import draw, roofline

    plot = partial(roofline.draw_designs, record.points, _subject(record), _batches(record))
    images = drawing.files if (drawing := draw(_ROOFLINE, plot)) else {}
    folder.replace_all(
        {
            "estimate.json": to_json(record.to_dict()) + "\n",
            "estimate.md": as_markdown(record),
            TIMELINE: timeline,
            **{f"{_ROOFLINE}.{suffix}": image for suffix, image in images.items()},
        }
    )


def _rows(record: EstimateRecord) -> list[Row]:
    assert record.float32, "only the estimate of float32 itself has none"
    return [Row(**record.float32.stated(), machine=record.machine), *record.points]


def _batches(record: EstimateRecord) -> set[int]:
    return {point.batch for point in record.points}


def _subject(record: EstimateRecord) -> str:
    def span(key: str, noun: str) -> str:
        """The points' work differs where the batch or the beam does."""
        counts = [getattr(point, key) for point in record.points]
        least, most = min(counts), max(counts)
        return counted(most, noun) if least == most else f"{least:,} to {counted(most, noun)}"

    source = span("source_tokens", "token")
    lengths = f"{source} in and {span('tokens', 'token').rpartition(' ')[0]} out"
    if record.task == "translation":
        decoding = notes.decoding(point.beam for point in record.points)
        return f"{record.model}, {span('sentences', 'sentence')}, {lengths}, {decoding}"
    if record.task == "language_model":
        return f"{record.model}, {span('sentences', 'prompt')}, {lengths}"
    return f"{record.model}, {span('sentences', 'example')}, {source}"


def _cache_note(points: Sequence[Row]) -> str:
    def sizes(per_token: float) -> str:
        at = (f"{tables.figure(per_token * n / 1e6)} MB at {n:,}" for n in _CONTEXT_LENGTHS)
        return f"{per_token:,.0f} bytes per token: {', '.join(at)}"

    by_size = {point.kv_bytes_per_token or 0: point.name for point in reversed(points)}
    lines = [f"One sequence's KV cache at {name} takes {sizes(n)}." for n, name in by_size.items()]
    return "\n".join(reversed(lines))


def _notes(record: EstimateRecord) -> list[str]:
    points = record.points
    lines = (
        _cache_note(points) if record.task == "language_model" else None,
        notes.cost_note(points, _batches(record), record.technology),
        record.technology_note,
        notes.chip_note(points),
        notes.machine_note(points),
        notes.baseline_note(points),
    )
    paragraphs = ["\n".join(filter(None, lines))]
    if warning := cut_off(points, record.sentences):
        paragraphs.append(f"Warning: {warning}")
    if too_large := [p.name for p in points if (p.image_bytes or 0) > ADDRESSABLE_BYTES]:
        paragraphs.append(
            f"Warning: the model and its caches take over {ADDRESSABLE_BYTES >> 30} GiB at "
            f"{', '.join(too_large)}. The costs are counted as if the accelerator's addresses "
            "were wider: hwsim cannot generate that image."
        )
    return paragraphs
