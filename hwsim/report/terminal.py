"""Results as plain text, for standard output."""

from hwsim.report import tables
from hwsim.report.notes import notes, subject
from hwsim.report.points import with_float
from hwsim.report.recommendation import recommendation
from hwsim.report.tables import Record
from hwsim.results.warnings import warnings


def print_results(results: Record) -> None:
    """The recommendation comes last, where a terminal leaves it in view."""
    rows = with_float(results)
    paragraphs = (
        subject(results),
        tables.build(tables.QUALITY, rows).text(),
        *cost_tables(rows),
        tables.build(tables.DATAPATH, rows[1:]).text(),
        "\n".join(notes(results)),
        *(f"Warning: {warning}" for warning in warnings(results)),
        recommendation(results),
    )
    print(*paragraphs, sep="\n\n")


def cost_tables(rows: list[Record]) -> list[str]:
    energy = [("µJ/token", tables.NAME[1]), *tables.ENERGY[1:]]
    shown = (tables.MEMORY, tables.SPEED, energy, tables.CHIP)
    return [tables.build(columns, rows).text() for columns in shown]
