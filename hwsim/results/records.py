"""results.json: reading it, writing it, and joining several. docs/sweep.md gives its keys."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hwsim.errors import InputError
from hwsim.report import exports
from hwsim.results.schema import first_fault, passed
from hwsim.results.warnings import warnings

FORMAT = 1
FILE_NAME = "results.json"
_QUESTION = ("minimize", "max_bleu_loss", "max_area_mm2", "max_latency_ms", "held")


class Results(dict[str, Any]):
    """The content of a results.json. A notebook shows it as a table."""

    @property
    def mismatched(self) -> list[str]:
        """The names of the points whose RTL check failed."""
        return [point["name"] for point in self["points"] if not passed(point["rtl_check"])]

    def __repr__(self) -> str:
        return f"<Results of {self['model']}: {', '.join(p['name'] for p in self['points'])}>"

    def _repr_markdown_(self) -> str:
        return exports.as_markdown(self)


def load_results(path: str | Path) -> Results:
    """Read a results.json, or the one in a folder."""
    path = results_file(path)
    try:
        # NaN and Infinity, which another program may have saved, are null in our own files.
        content = json.loads(path.read_text(encoding="utf-8-sig"), parse_constant=lambda _: None)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 JSON ({error}): give a run's {FILE_NAME}") from error
    found = content.get("format") if isinstance(content, dict) else None
    if type(found) is int and found > FORMAT:
        raise InputError(
            f"{path} has results format {found}, and this release reads format {FORMAT}: "
            "upgrade hwsim"
        )
    if fault := "format" if found != FORMAT else first_fault(content):
        raise InputError(f"{path} has no valid {fault}: give a {FILE_NAME} that hwsim wrote")
    return Results(content)


def results_file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def to_json(value: Any, indent: str = "") -> str:
    """JSON with a key on each line and a list of numbers on one. What is not finite is null."""
    inner = indent + " "
    if isinstance(value, Mapping) and value:
        lines = (f"{inner}{to_json(key)}: {to_json(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple):
        separator = ", " if value and isinstance(value[0], Mapping) else ","
        return "[" + separator.join(to_json(item, indent) for item in value) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return json.dumps(value, ensure_ascii=False)


def conflict(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Why a run cannot go on in a folder that holds `old`, if it cannot."""
    if ("search" in old) != ("search" in new):
        return "a search's recommendation" if "search" in old else "a sweep's points"
    return incompatibility(old, new)


def incompatibility(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """Why the points of two results cannot stand in one table, if they cannot."""
    ours, theirs = _conditions(first), _conditions(second)
    for condition, value in ours.items():
        if theirs[condition] != value:
            return f"another {condition}"
    if "search" in first and "search" in second and _question(first) != _question(second):
        return "a search for another goal, or on another development set"
    recipes = {point["name"]: _recipe(point) for point in first["points"]}
    for point in second["points"]:
        if recipes.get(point["name"], _recipe(point)) != _recipe(point):
            return f"a {point['name']} that was calibrated or learned in another way"
    return None


def merge(first: Results, second: Results) -> Results:
    """The points of both, which must not conflict. Where both have a value, the second's holds."""
    points = {point["name"]: point for point in (*first["points"], *second["points"])}
    versions: dict[str, dict[str, None]] = {}
    for tool, listed in (*first["tools"].items(), *second["tools"].items()):
        versions.setdefault(tool, {}).update(dict.fromkeys(str(listed).split(", ")))
    tools = {tool: ", ".join(seen) for tool, seen in versions.items()}
    merged = Results(second, tools=tools, points=list(points.values()))
    return Results(merged, warnings=warnings(merged))


def published(results: Results) -> Results:
    """The results away from the run's other files: with no path, and no text of the test set."""
    gone = dict.fromkeys(("translations", "checkpoint", "verilog", "changed_sentences"))
    points = [
        {**point, **gone, "rtl_check": {**point["rtl_check"], "waveform": None}}
        for point in results["points"]
    ]
    return Results(results, float={**results["float"], "translations": None}, points=points)


def _conditions(results: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "language pair": results["pair"],
        "model": results["model_sha256"],
        "test set": results["testset"]["sha256"],
        "BLEU signature": results["bleu_signature"],
        "beam width": results["beam"],
        "batch size": results["batch"],
        "technology": results["technology"],
    }


def _question(results: Mapping[str, Any]) -> list[Any]:
    search = results["search"]
    return [*map(search.get, _QUESTION), search.get("development", {}).get("sha256")]


def _recipe(point: Mapping[str, Any]) -> Any:
    return point["calibration"]["sha256"], point.get("learning")
