"""Results as plain text, for standard output. Each table is followed by what its terms mean."""

from collections.abc import Sequence
from textwrap import fill

from hwsim.report import tables
from hwsim.report.notes import bottlenecks, notes, subject
from hwsim.report.points import in_order, with_float
from hwsim.report.recommendation import recommendation
from hwsim.results.costs import Row
from hwsim.results.records import Results
from hwsim.results.warnings import warnings

_COLUMNS = 100
POINT_NAMES = "A point is a design: w4a8 has 4-bit weights and 8-bit activations."


def print_results(results: Results) -> None:
    """The recommendation comes last, where a terminal leaves it in view."""
    rows, metric, unit = with_float(results), results.metric, results.wording.unit
    terms = (
        f"{POINT_NAMES} Δ{metric.name}: the change from float32, which may be chance if its "
        "interval includes 0. KL: how far the output probabilities are from float32's, in nats "
        f"per {unit}."
    )
    if any(point.changed is not None for point in results.points):
        terms += f" Changed: {results.wording.outputs} that differ from float32's."
    if results.fewest_examples < results.examples:
        terms += " Its float32: float32's score on that point's own windows."
    if results.search:
        terms += f" Budget: met if the whole interval loses at most {results.goal.max_loss:g}."
    paragraphs = (
        subject(results),
        explained(tables.build(tables.quality(results), rows), terms),
        *cost_tables(rows, unit),
        _generation(results),
        explained(
            tables.build(tables.DATAPATH, in_order(results)),
            "Residual: the sum that runs from layer to layer. Accumulator: the widest sum that "
            "this model needs. The generated array's is wider, as it is sized for max_dot_length. "
            "Overflows: of accumulators, on a sample. RTL: the simulated array's outputs, compared "
            "exactly with the golden model's.",
        ),
        "\n".join(notes(results)),
        "\n".join(bottlenecks(in_order(results))),
        *(f"Warning: {warning}" for warning in warnings(results)),
        recommendation(results),
    )
    print(*filter(None, paragraphs), sep="\n\n")


def _generation(results: Results) -> str | None:
    if not results.context:
        return None
    return explained(
        tables.build(tables.generation(results), with_float(results)),
        "First token: the time of the prefill. Tokens/s: of the decoding after it. KV: the cache "
        "of one sequence of so many tokens.",
    )


def cost_tables(rows: Sequence[Row], unit: str) -> list[str]:
    """`unit` is what the task's costs are given per."""
    return [
        explained(
            tables.build(tables.MEMORY, rows),
            "Scales: multipliers, biases and look-up tables. Bits/weight counts the scales too. "
            "Compression: against float32; the ideal leaves out the scales. Working memory is at "
            "its largest.",
        ),
        explained(
            tables.build(tables.speed(rows, unit), rows),
            f"Cycles are per {unit}. Utilization: the share of the multipliers' cycles "
            "that do useful work, in all and in each program. Lanes: the elements that a unit "
            "outside the array handles in a cycle.",
        ),
        explained(
            tables.build(tables.ENERGY, rows),
            f"Energy in µJ per {unit}. MAC: the multiply-accumulate array. On-chip: all "
            "but DRAM. Saving: float32's total on the same machine, over this one.",
        ),
        explained(
            tables.build(tables.chip(unit), rows),
            "Latency: the mean time of a batch. TOPS/W: 10¹² operations per joule, with a "
            "multiply-accumulate as two.",
        ),
    ]


def explained(table: tables.Table, terms: str) -> str:
    return f"{table.text()}\n{fill(terms, _COLUMNS, initial_indent='  ', subsequent_indent='  ')}"
