"""report.html: one file, with no script, that fetches nothing."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hwsim.report import tables
from hwsim.report.tables import Record, Table, build, passed, records


def as_html(results: Record, images: Mapping[str, bytes]) -> str:
    environment = Environment(
        loader=PackageLoader("hwsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    rows = tables.with_float(results)
    points = rows[1:]
    return environment.get_template("report.html").render(
        results=results,
        subject=tables.subject(results),
        machine=tables.machine_note(rows),
        images={
            name.removesuffix(".svg"): b64encode(content).decode()
            for name, content in images.items()
            if name.endswith(".svg")
        },
        failed=[point for point in points if not passed(point["rtl_check"])],
        summary=build(tables.SUMMARY, rows),
        quality=build(tables.QUALITY, rows),
        memory=build(tables.MEMORY, rows),
        energy=build(tables.ENERGY, rows),
        speed=build(tables.SPEED, rows),
        datapath=build(tables.DATAPATH, points),
        accumulators=build(
            [("Point", lambda row: row["name"]), *tables.PRODUCTS[1:]], map(_widest, points)
        ),
        products=_each(points, "products", tables.PRODUCTS),
        weakest=build([("Point", lambda row: row["point"]), *tables.TENSORS], _weakest(points)),
        tensors=_each(points, "tensors", tables.TENSORS),
        settings=_settings(points),
        technology=_technology(results["technology"]),
    )


def _each(points: list[Record], kind: str, columns: list[tables.Column]) -> dict[str, Table]:
    return {point["name"]: build(columns, records(point["diagnostics"][kind])) for point in points}


def _widest(point: Record) -> Record:
    """The most that any of a point's products needs."""
    products = point["diagnostics"]["products"]
    widest = {key: max(column, default=0) for key, column in products.items()}
    return {**widest, "name": point["name"], "overflows": point["overflows"]}


def _weakest(points: list[Record]) -> list[Record]:
    """Each point's tensor with the lowest signal-to-noise ratio."""
    rows: list[Record] = []
    for point in points:
        tensors = [t for t in records(point["diagnostics"]["tensors"]) if t["snr_db"] is not None]
        if tensors:
            rows.append({**min(tensors, key=lambda t: t["snr_db"]), "point": point["name"]})
    return rows


def _settings(points: list[Record]) -> Table:
    """Every setting of every point, one point a column."""
    flat = [
        {
            **point["numerics"],
            **point["machine"],
            "calibration": point["calibration"]["name"],
            **{f"learning {key}": value for key, value in (point["learning"] or {}).items()},
        }
        for point in points
    ]
    keys = dict.fromkeys(key for settings in flat for key in settings)
    rows = [[key, *(_shown(settings.get(key, "")) for settings in flat)] for key in keys]
    return Table(["Setting", *(point["name"] for point in points)], rows)


def _technology(technology: Record) -> Table:
    rows = []
    for name, entry in technology.items():
        if isinstance(entry, Mapping):
            sizes = f" at {_shown(entry['kib'])} KiB" if "kib" in entry else ""
            rows.append([name, _shown(entry.get("pj")) + sizes, _shown(entry.get("source"))])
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
