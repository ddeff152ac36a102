"""Results as plain text, for standard output."""

from hwsim.report import tables
from hwsim.report.tables import Record


def print_results(results: Record) -> None:
    rows = tables.with_float(results)
    paragraphs = (
        tables.subject(results),
        tables.build(tables.QUALITY, rows).text(),
        *cost_tables(rows),
        tables.build(tables.DATAPATH, rows[1:]).text(),
        "\n".join(tables.notes(results)),
    )
    print(*paragraphs, sep="\n\n")


def cost_tables(rows: list[Record]) -> list[str]:
    return [
        tables.build(tables.MEMORY, rows).text(),
        tables.build(tables.SPEED, rows).text(),
        tables.build([("µJ/token", tables.ENERGY[0][1]), *tables.ENERGY[1:]], rows).text(),
    ]
