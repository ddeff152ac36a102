"""report.html: one file, with no script, that fetches nothing."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from types import SimpleNamespace
from typing import Any, NamedTuple

from markupsafe import Markup

from hwsim.files.templates import templates
from hwsim.progress import counted
from hwsim.report import notes, tables
from hwsim.report.figures import Drawing
from hwsim.report.points import in_order, short_names, trials, with_float
from hwsim.report.recommendation import recommendation, recommended
from hwsim.report.tables import Table, build
from hwsim.results.records import Point, Results, Search, TechnologyRecord, Trial
from hwsim.results.warnings import notices


class Phrase(NamedTuple):
    words: str
    differs: bool


def as_html(results: Results, drawings: Mapping[str, Drawing]) -> str:
    environment = templates(__package__)
    environment.filters.update(figure=tables.figure, grouped="{:,}".format, counted=counted)
    rows, points, unit = with_float(results), in_order(results), results.wording.unit
    return environment.get_template("report.html").render(
        results=results,
        points=points,
        search=results.search,
        search_tables=results.search and _search_tables(results, results.search),
        metric=results.metric,
        words=results.wording,
        workload=notes.workload_note(results),
        kl_note=notes.kl_note(results),
        recommendation=recommendation(results),
        notices=notices(results),
        best=recommended(results),
        budget=results.goal.max_loss,
        subject=notes.subject(results),
        machine=notes.machine_note(rows),
        baseline_note=notes.baseline_note([results.float32, *points]),
        batching=notes.batching(results.batches),
        ideal_float=notes.IDEAL_FLOAT,
        price_notes=notes.price_notes(points),
        chip_note=notes.chip_note(points),
        sources=notes.sources(results.technology),
        short_names=short_names(results),
        figures={
            name: _figure(drawing, trials(results) if name == "trials" else points, results)
            for name, drawing in drawings.items()
        },
        compared=compared,
        failed=[point for point in points if not point.rtl_check.passed],
        summary=build(tables.summary(results), rows),
        quality=build(tables.quality(results), rows),
        memory=build(tables.MEMORY, rows),
        energy=build(tables.ENERGY, rows),
        cycles=build(tables.cycles(points, unit), points),
        roofline=build(tables.roofline(unit), rows),
        chip=build(tables.CHIP, rows),
        power=build(tables.power(unit), rows),
        generation=build(tables.generation(results), rows),
        datapath=build(tables.DATAPATH, points),
        accumulators=build([tables.NAME, *tables.PRODUCTS[1:]], map(_widest, points)),
        products={p.label: build(tables.PRODUCTS, p.diagnostics.products.rows()) for p in points},
        weakest=build([tables.NAME, *tables.TENSORS], _weakest(points)),
        tensors={p.label: build(tables.TENSORS, p.diagnostics.tensors.rows()) for p in points},
        settings=_settings(points),
        technology=_technology(results.technology),
        dram_parts=_dram_parts(points),
    )


def compared(first: str, second: str) -> tuple[list[Phrase], list[Phrase]]:
    """Each text as a run of phrases, so that the words in which they differ can be marked."""
    before, after = first.split(), second.split()
    old, new = [], []
    for kind, a, b, c, d in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if a < b:
            old.append(Phrase(" ".join(before[a:b]), kind != "equal"))
        if c < d:
            new.append(Phrase(" ".join(after[c:d]), kind != "equal"))
    return old, new


def _figure(drawing: Drawing, points: Sequence[Trial], results: Results) -> dict[str, Any]:
    """The SVG as an element of the page, and the details to show over each of its spots."""
    svg = drawing.files["svg"].decode()
    # matplotlib has escaped all text. Its groups have the same ids in every figure.
    svg = re.sub(r"<metadata>.*?</metadata>|(?<=<g) id=\"[^\"]*\"", "", svg, flags=re.DOTALL)
    svg = re.sub(r"\n +", "\n", svg[svg.index("<svg") :])
    by_name = {point.name: point for point in points}
    spots = [
        (spot, build(tables.details(results), map(by_name.__getitem__, spot.names)).transposed())
        for spot in drawing.spots
    ]
    return {"svg": Markup(svg), "spots": spots}


def _search_tables(results: Results, search: Search) -> dict[str, Any]:
    found = search.sensitivity
    chosen = found.chosen or [""] * len(found.layers)
    rows = [
        [layer, width, *(tables.figure(kl, 2) for kl in row)]
        for layer, width, row in zip(found.layers, chosen, found.kl, strict=False)
    ]
    return {
        "held": _shown(search.held),
        "trials": build(tables.trials(results), trials(results)),
        "internal_widths": build(tables.INTERNAL_WIDTHS, search.internal_widths),
        "block_sizes": build(tables.BLOCK_SIZES, search.block_sizes),
        "kl": Table(["Layer", "Chosen", *found.widths], rows),
    }


def _widest(point: Point) -> SimpleNamespace:
    """The most that any of a point's products needs."""
    products = point.diagnostics.products
    widest = {key: max(getattr(products, key), default=0) for key in type(products).model_fields}
    return SimpleNamespace(**widest | {"label": point.label, "overflows": point.overflows})


def _weakest(points: list[Point]) -> list[SimpleNamespace]:
    """Each point's tensor with the lowest signal-to-noise ratio."""
    rows = []
    for point in points:
        if tensors := [t for t in point.diagnostics.tensors.rows() if t.snr_db is not None]:
            weakest = min(tensors, key=lambda tensor: tensor.snr_db)
            rows.append(SimpleNamespace(**vars(weakest), label=point.label))
    return rows


def _settings(points: list[Point]) -> Table:
    """Every setting of every point, one point a column."""
    flat = []
    for point in points:
        learning = point.learning.to_dict() if point.learning else {}
        flat.append(
            {
                **{key: value for key, value in point.numerics.items() if key != "widths"},
                **point.machine.to_dict(),
                "calibration": point.calibration.name,
                **{f"learning {key}": value for key, value in learning.items()},
                **{f"widths.{key}": w for key, w in point.numerics.get("widths", {}).items()},
            }
        )
    keys = dict.fromkeys(key for settings in flat for key in settings)
    rows = [[key, *(_shown(settings.get(key, "")) for settings in flat)] for key in keys]
    return Table(["Setting", *(point.label for point in points)], rows)


def _technology(technology: TechnologyRecord) -> Table:
    """The entries that price one operation."""
    rows = []
    for name, entry in technology:
        if isinstance(entry, Mapping) and "pj" in entry:
            sizes = f" at {_shown(entry['kib'])} KiB" if "kib" in entry else ""
            rows.append([name, _shown(entry["pj"]) + sizes, _shown(entry.get("source"))])
    return Table(["Entry", "pJ", "Source"], rows)


def _dram_parts(points: list[Point]) -> Table:
    rows = []
    for point in points:
        for name, entry in (point.dram_part or {}).items():
            if isinstance(entry, Mapping):
                figures = {key: value for key, value in entry.items() if key != "source"}
                rows.append((f"{point.dram}: {name}", _shown(figures), _shown(entry.get("source"))))
    return Table(["Entry", "Figures", "Source"], list(map(list, dict.fromkeys(rows))))


def _shown(value: Any) -> str:
    match value:
        case None:
            return "auto"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
        case {"name": str(name)}:  # A text, or a DRAM part.
            return name
        case dict():
            return ", ".join(f"{key} = {_shown(item)}" for key, item in value.items())
        case list():
            return ", ".join(map(_shown, value))
    return str(value)
