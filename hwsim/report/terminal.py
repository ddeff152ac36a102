"""Results as plain text, for standard output. Each table is followed by what its terms mean."""

from collections.abc import Sequence
from textwrap import fill

from hwsim.report import tables
from hwsim.report.notes import bottlenecks, notes, price_notes, subject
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
    if len(results.beams) > 1:
        terms += " Its float32: float32's score with that point's own beam."
    if results.search:
        terms += f" Budget: met if the whole interval loses at most {results.goal.max_loss:g}."
    paragraphs = (
        subject(results),
        explained(tables.build(tables.quality(results), rows), terms),
        *cost_tables(rows, unit),
        _generation(results),
        explained(
            tables.build(tables.DATAPATH, in_order(results)),
            "Multipliers, accumulators: those of the generated array, whose sums are sized for "
            "max_dot_length. Residual: the sum that runs from layer to layer. "
            "Overflows: of accumulators, on a sample. RTL: the simulated array's outputs, compared "
            "exactly with the golden model's.",
        ),
        "\n".join(notes(results)),
        "\n".join(price_notes(in_order(results))),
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
    """The first row is float32. `unit` is what the task's costs are given per."""
    points = rows[1:]
    return [
        explained(
            tables.build(tables.MEMORY, rows),
            "Scales: multipliers, biases and look-up tables. Bits/weight counts the scales too. "
            "Compression: against float32; the ideal leaves out the scales. Working memory is at "
            "its largest.",
        ),
        explained(
            tables.build(tables.cycles(points, unit), points),
            f"Cycles are per {unit}. Utilization: the share of the multipliers' cycles "
            "that do useful work, in all and in each program. Lanes: the elements that a unit "
            "outside the array handles in a cycle.",
        ),
        explained(
            tables.build(tables.roofline(unit), rows),
            "Roofline: an ideal program, which only the multipliers and the DRAM hold back. Its "
            f"cycles and µJ are per {unit}. Reached: its cycles over the compiled program's. "
            "Speed-up and saving: against float32's roofline on the same machine.",
        ),
        explained(
            tables.build(tables.ENERGY, rows),
            f"Energy in µJ per {unit}. MAC: the multiply-accumulate array. On-chip: all "
            "but DRAM. Idle: the parts of these that go on clocks and leakage, and on refresh and "
            "standing by. float32's are those of its roofline.",
        ),
        explained(
            tables.build(tables.CHIP, rows),
            "PHY: the chip's interfaces to the DRAM channels, which come on top of the area. "
            "Image: the main memory that the programs, the model and its caches take.",
        ),
        explained(
            tables.build(tables.power(unit), rows),
            "Latency: the mean time of a batch. Watts and GB/s: the power of the chip and its "
            "DRAM, and the traffic between them, as means over all phases. TOPS/W: 10¹² "
            "operations per joule, with a multiply-accumulate as two. On-chip: without DRAM.",
        ),
    ]


def explained(table: tables.Table, terms: str) -> str:
    return f"{table.text()}\n{fill(terms, _COLUMNS, initial_indent='  ', subsequent_indent='  ')}"
