"""The tables as Markdown and CSV. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from hwsim.report import tables
from hwsim.report.notes import bottlenecks, notes, price_notes, subject
from hwsim.report.points import in_order, with_float
from hwsim.report.recommendation import recommendation
from hwsim.report.tables import Table, build
from hwsim.results.costs import Row
from hwsim.results.records import Results
from hwsim.results.warnings import warnings

_FLATTENED = (
    *("encoder", "prefill", "decoder", "classifier"),
    *("bottleneck", "rtl_check", "numerics", "machine", "calibration"),
    "dram_pj_per_token_by_kind",
)


def markdown(*blocks: str | Table) -> str:
    def literal(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>&|#~$]", r"\\\g<0>", _one_line(text))

    def shown(block: str | Table) -> str:
        if isinstance(block, str):
            return literal(block)
        # A name has none of the characters that matter within a word.
        rows = [[name, *map(literal, cells)] for name, *cells in block.rows]
        return block._replace(rows=rows).text("pipe")

    parts = map(shown, blocks)
    return "\n\n".join(parts) + "\n"


def cost_blocks(rows: Sequence[Row], unit: str) -> list[str | Table]:
    """What a sweep's Markdown and an estimate's share. The first row is float32."""
    points = rows[1:]
    return [
        *(build(each, rows) for each in (tables.power(unit), tables.CHIP, tables.roofline(unit))),
        build(tables.cycles(points, unit), points),
        *price_notes(points),
        *bottlenecks(points),
    ]


def as_markdown(results: Results) -> str:
    rows = with_float(results)
    shown: list[str | Table] = [build(tables.summary(results), rows)]
    if results.context:
        shown.append(build(tables.generation(results), rows))
    shown += cost_blocks(rows, results.wording.unit)
    warned = (f"Warning: {warning}" for warning in warnings(results))
    return markdown(recommendation(results), *warned, subject(results), *shown, *notes(results))


def as_csv(results: Results) -> str:
    """Every single figure of every row, unrounded, under its key in results.json."""
    warned, delta = " ".join(warnings(results)), f"{results.metric.key}_delta"
    content = results.replace(points=in_order(results)).to_dict()

    def flat(row: dict[str, Any]) -> dict[str, Any]:
        cells = {"name": row.get("name", "float32")}
        for key, value in row.items():
            if key == f"{delta}_ci":
                cells.update(zip((f"{delta}_low", f"{delta}_high"), value, strict=True))
            elif key in _FLATTENED:
                cells.update({f"{key}.{inner}": item for inner, item in (value or {}).items()})
            elif key == "notes":
                cells[key] = " ".join(value or ())
            elif key != "label":
                cells[key] = value
        cells.update(model=results.model, pair=results.pair, context=results.context)
        cells.update(testset=results.testset.name, caveat=results.testset.caveat)
        cells.update(warnings=warned)
        return {key: _cell(v) for key, v in cells.items() if isinstance(v, int | float | str)}

    rows = [flat(row) for row in (content["float"], *content["points"])]
    first = ["name", results.metric.key, delta, f"{delta}_low", f"{delta}_high", "kl"]
    headers = list(dict.fromkeys(chain(first, *rows[1:], rows[0])))
    text = io.StringIO()
    writer = csv.DictWriter(text, headers, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _cell(value: float | str) -> float | str:
    """Text that a spreadsheet would take for a formula is marked as text."""
    if not isinstance(value, str):
        return value
    text = _one_line(value)
    return f"'{text}" if text.startswith(tuple("=+-@")) else text


def _one_line(text: str) -> str:
    return " ".join(text.split())
