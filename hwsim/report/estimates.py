"""What `hwsim estimate` prints and writes. docs/cost.md gives its keys."""

from collections.abc import Sequence

from hwsim.files import OutputFolder
from hwsim.progress import counted
from hwsim.report import exports, notes, tables
from hwsim.report.terminal import POINT_NAMES, cost_tables, explained
from hwsim.results.costs import EstimateRecord, Row
from hwsim.results.folder import to_json
from hwsim.results.warnings import cut_off


def joined(estimates: Sequence[EstimateRecord]) -> EstimateRecord:
    """The first design's figures, and under `points` those of every design."""
    return estimates[0].replace(points=list(estimates))


def as_text(record: EstimateRecord) -> str:
    totals = "\n".join(
        f"{point.name} in all: {point.cycles:,} cycles, {point.dram_bytes:,} bytes to and "
        f"from DRAM, {tables.figure(point.energy_pj / 1e6)} µJ"
        for point in record.points
    )
    parts = []
    if len(record.points) == 1:
        terms = "Totals for the whole text. A unit's cycles include its waits for memory."
        parts = [explained(_parts(record, "unit"), terms), _parts(record, "layer").text()]
    heading = f"{_subject(record)}\n{POINT_NAMES}"
    paragraphs = [heading, *cost_tables(_rows(record)), *parts, totals, *_notes(record)]
    return "\n\n".join(paragraphs)


def _parts(record: EstimateRecord, by: str) -> tables.Table:
    """Where one design's cycles and traffic go, by unit or by layer."""
    rows = [
        [name, phase, f"{cycles:,}", f"{cycles / record.cycles:.1%}", f"{part.dram_bytes:,}"]
        for phase, parts in record.breakdown.items()
        for name, part in getattr(parts, f"{by}s").items()
        if (cycles := part.cycles)
    ]
    return tables.Table([by.title(), "Program", "Cycles", "Share", "DRAM bytes"], rows)


def as_markdown(record: EstimateRecord) -> str:
    shown = [tables.build(columns, _rows(record)) for columns in (tables.COSTS, tables.CHIP)]
    return exports.markdown(_subject(record), *shown, *_notes(record))


def save(record: EstimateRecord, folder: OutputFolder) -> None:
    files = {"estimate.json": to_json(record.to_dict()) + "\n", "estimate.md": as_markdown(record)}
    folder.replace_all(files)


def _rows(record: EstimateRecord) -> list[Row]:
    float32 = [Row(**record.float32.stated(), machine=record.machine)] if record.float32 else []
    return [*float32, *record.points]


def _subject(record: EstimateRecord) -> str:
    return (
        f"{record.model}, {counted(record.sentences, 'sentence')}, "
        f"{record.source_tokens:,} tokens in and {record.tokens:,} out, "
        f"{notes.decoding(record.beam)}"
    )


def _notes(record: EstimateRecord) -> list[str]:
    points = record.points
    lines = (
        notes.cost_note(points, record.batch, record.technology),
        record.technology_note,
        notes.chip_note(points),
        notes.machine_note(points),
    )
    paragraphs = ["\n".join(filter(None, lines))]
    if warning := cut_off(points, record.sentences):
        paragraphs.append(f"Warning: {warning}")
    return paragraphs
