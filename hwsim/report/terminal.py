"""Results and estimates as plain text, on standard output."""

from hwsim.report import tables
from hwsim.report.tables import Record


def print_results(results: Record) -> None:
    rows = tables.with_float(results)
    _print(
        tables.subject(results),
        tables.build(tables.QUALITY, rows).text(),
        *_costs(rows),
        tables.build(tables.DATAPATH, results["points"]).text(),
        "\n".join(tables.notes(results)),
    )


def print_estimate(estimate: Record) -> None:
    _print(
        f"Sentences: {estimate['sentences']:,}. Generated tokens: {estimate['tokens']:,}. "
        f"Batch: {estimate['batch']}.\nIn all: {estimate['cycles']:,} cycles, "
        f"{estimate['dram_bytes']:,} bytes to and from DRAM, "
        f"{tables.figure(estimate['energy_pj'] / 1e6)} µJ.",
        *_costs([{**estimate["float32"], "name": "float32"}, estimate]),
        f"Cycles and traffic: {estimate['cycles_basis']}. "
        f"Energy: estimated for {estimate['technology']}.",
    )


def _costs(rows: list[Record]) -> list[str]:
    return [
        tables.build(tables.MEMORY, rows).text(),
        tables.build(tables.SPEED, rows).text(),
        tables.build([("µJ/token", tables.ENERGY[0][1]), *tables.ENERGY[1:]], rows).text(),
    ]


def _print(*paragraphs: str) -> None:
    print(*paragraphs, sep="\n\n")
