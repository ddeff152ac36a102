"""The tables as Markdown and CSV. In each, a user's text stays text."""

import csv
import io
import re
from itertools import chain
from typing import Any

from hwsim.report import tables
from hwsim.report.notes import bottlenecks, notes, subject
from hwsim.report.points import in_order, with_float
from hwsim.report.recommendation import recommendation
from hwsim.report.tables import Table, build
from hwsim.results.records import Results
from hwsim.results.warnings import warnings

_FLATTENED = (
    *("encoder", "prefill", "decoder", "classifier"),
    *("bottleneck", "rtl_check", "numerics", "machine", "calibration"),
)


def markdown(*blocks: str | Table) -> str:
    def literal(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>&|#~$]", r"\\\g<0>", _one_line(text))

    parts = (block.text("pipe") if isinstance(block, Table) else literal(block) for block in blocks)
    return "\n\n".join(parts) + "\n"


def as_markdown(results: Results) -> str:
    rows = with_float(results)
    unit = results.wording.unit
    columns = [tables.summary(results), tables.chip(unit), tables.speed(rows, unit)]
    if results.context:
        columns.insert(1, tables.generation(results))
    shown: list[str | Table] = [*(build(each, rows) for each in columns), *bottlenecks(rows)]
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
