"""report.html: one file, with no script, that fetches nothing."""

import re
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hwsim.progress import counted
from hwsim.report import notes, tables
from hwsim.report.figures import Drawing
from hwsim.report.points import short_names, trials, with_float
from hwsim.report.recommendation import bleu_budget, recommendation, recommended
from hwsim.report.sentences import compared
from hwsim.report.tables import Record, Table, build, records
from hwsim.results.schema import passed
from hwsim.results.warnings import notices


def as_html(results: Record, drawings: Mapping[str, Drawing]) -> str:
    environment = Environment(
        loader=PackageLoader("hwsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=tables.figure, grouped="{:,}".format, counted=counted)
    rows = with_float(results)
    points, search = rows[1:], results.get("search")
    return environment.get_template("report.html").render(
        results=results,
        points=points,
        search=search and _search(results),
        recommendation=recommendation(results),
        notices=notices(results),
        best=recommended(results),
        budget=bleu_budget(results),
        subject=notes.subject(results),
        machine=notes.machine_note(rows),
        chip_note=notes.chip_note(points),
        sources=notes.sources(results["technology"]),
        short_names=short_names(results),
        figures={
            name: _figure(drawing, trials(results) if name == "trials" else points)
            for name, drawing in drawings.items()
        },
        compared=compared,
        failed=[point for point in points if not passed(point["rtl_check"])],
        summary=build(tables.SUMMARY, rows),
        quality=build(tables.QUALITY, rows),
        memory=build(tables.MEMORY, rows),
        energy=build(tables.ENERGY, rows),
        speed=build(tables.SPEED, rows),
        chip=build(tables.CHIP, rows),
        datapath=build(tables.DATAPATH, points),
        accumulators=build([tables.NAME, *tables.PRODUCTS[1:]], map(_widest, points)),
        products=_each(points, "products", tables.PRODUCTS),
        weakest=build([tables.NAME, *tables.TENSORS], _weakest(points)),
        tensors=_each(points, "tensors", tables.TENSORS),
        settings=_settings(points),
        technology=_technology(results["technology"]),
    )


def _figure(drawing: Drawing, points: list[Record]) -> dict[str, Any]:
    """The SVG as an element of the page, and the details to show over each of its spots."""
    svg = drawing.files["svg"].decode()
    # matplotlib has escaped all text. Its groups have the same ids in every figure.
    svg = re.sub(r"<metadata>.*?</metadata>|(?<=<g) id=\"[^\"]*\"", "", svg, flags=re.DOTALL)
    svg = re.sub(r"\n +", "\n", svg[svg.index("<svg") :])
    by_name = {point["name"]: point for point in points}
    spots = [
        (spot, build(tables.DETAILS, map(by_name.__getitem__, spot.names)).transposed())
        for spot in drawing.spots
    ]
    return {"svg": Markup(svg), "spots": spots}


def _search(results: Record) -> dict[str, Any]:
    search = results["search"]
    found = search["sensitivity"]
    chosen = found.get("chosen") or [""] * len(found["layers"])
    rows = [
        [layer, width, *(tables.figure(kl, 2) for kl in row)]
        for layer, width, row in zip(found["layers"], chosen, found["kl"], strict=False)
    ]
    return {
        **search,
        "held": _shown(search["held"]),
        "trials": build(tables.TRIALS, trials(results)),
        "internal_widths": build(tables.INTERNAL_WIDTHS, search["internal_widths"]),
        "kl": Table(["Layer", "Chosen", *found["widths"]], rows),
    }


def _each(points: list[Record], kind: str, columns: list[tables.Column]) -> dict[str, Table]:
    return {point["label"]: build(columns, records(point["diagnostics"][kind])) for point in points}


def _widest(point: Record) -> Record:
    """The most that any of a point's products needs."""
    products = point["diagnostics"]["products"]
    widest = {key: max(column, default=0) for key, column in products.items()}
    return {**widest, "label": point["label"], "overflows": point["overflows"]}


def _weakest(points: list[Record]) -> list[Record]:
    """Each point's tensor with the lowest signal-to-noise ratio."""
    rows: list[Record] = []
    for point in points:
        tensors = [t for t in records(point["diagnostics"]["tensors"]) if t["snr_db"] is not None]
        if tensors:
            rows.append({**min(tensors, key=lambda t: t["snr_db"]), "label": point["label"]})
    return rows


def _settings(points: list[Record]) -> Table:
    """Every setting of every point, one point a column."""
    flat = [
        {
            **{key: value for key, value in point["numerics"].items() if key != "widths"},
            **point["machine"],
            "calibration": point["calibration"]["name"],
            **{f"learning {key}": value for key, value in (point.get("learning") or {}).items()},
            **{f"widths.{key}": w for key, w in point["numerics"].get("widths", {}).items()},
        }
        for point in points
    ]
    keys = dict.fromkeys(key for settings in flat for key in settings)
    rows = [[key, *(_shown(settings.get(key, "")) for settings in flat)] for key in keys]
    return Table(["Setting", *(point["label"] for point in points)], rows)


def _technology(technology: Record) -> Table:
    """The entries that price one operation."""
    rows = []
    for name, entry in technology.items():
        if isinstance(entry, Mapping) and "pj" in entry:
            sizes = f" at {_shown(entry['kib'])} KiB" if "kib" in entry else ""
            rows.append([name, _shown(entry["pj"]) + sizes, _shown(entry.get("source"))])
    return Table(["Entry", "pJ", "Source"], rows)


def _shown(value: Any) -> str:
    match value:
        case None:
            return "auto"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
        case {"name": str(name), "sha256": _}:
            return name
        case dict():
            return ", ".join(f"{key} = {item}" for key, item in value.items())
        case list():
            return ", ".join(map(_shown, value))
    return str(value)
