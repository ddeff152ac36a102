"""Reads a Liberty file's numbers and tables in the units that its header declares."""

import math
import re
from typing import Any

import numpy as np

from hwsim.synthesis.cells import Table

_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_SEPARATORS = str.maketrans('",\\', "   ")
# Which way each variable runs in a `Table`.
_DOWN = ("input_net_transition", "input_transition_time", "constrained_pin_transition")
_LOAD = "total_output_net_capacitance"
_ACROSS = (_LOAD, "related_pin_transition")


def name_of(value: Any) -> str:
    """A word, whether or not it was in quotes."""
    return str(value).strip('"')


def text(group: Any, key: str) -> str:
    """An attribute's last value, or nothing."""
    values = group.get_attributes(key)
    return name_of(values[-1]) if values else ""


def number(group: Any, key: str, default: float | None = None) -> float:
    written = text(group, key)
    if not written and default is None:
        raise ValueError(f"{key} is missing")
    first, *more = _numbers(written or str(default), key).tolist() or [-1]
    # Some tools write a small negative leakage for a rail.
    if more or (first < 0 and key not in ("value", "cell_leakage_power")):
        raise ValueError(f"{key} cannot be {written!r}")
    return float(first)


def lift_lists(liberty: str) -> tuple[str, dict[str, str]]:
    """The text with a short name for each list of numbers, and those lists. Lines stay in place.

    The lists are most of a file, and the parser takes a microsecond for each character.
    """
    lists: dict[str, str] = {}

    def lifted(found: re.Match[str]) -> str:
        lists[name := f"n{len(lists)}"] = found[2]
        return f"{found[1]}({name})" + "\n" * found[2].count("\n")

    return re.sub(r"(values|index_\d)[ \t]*\(([^();{}/]*)\)", lifted, liberty), lists


def _numbers(written: str, what: str) -> np.ndarray:
    try:
        numbers = np.array(written.translate(_SEPARATORS).split(), float)
    except ValueError as error:
        raise ValueError(f"{what} holds {str(error).split(': ')[-1]}, not a number") from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{what} holds a number that is not finite")
    return numbers


class Header:
    """What a `library` group says for all its cells. `ns` is its unit of time in ns, and so on."""

    def __init__(self, group: Any, lists: dict[str, str]) -> None:
        self.group, self._lists = group, lists
        if (model := text(group, "delay_model")) not in ("", "table_lookup"):
            raise ValueError(f"its delay_model is {model}, and only table_lookup is read")
        volt = self._unit("voltage_unit", "V", "1V")
        self.ns = self._unit("time_unit", "s", "1ns") * 1e9
        self.pf = self._unit("capacitive_load_unit", "F") * 1e12
        self.mw = self._unit("leakage_power_unit", "W") * 1e3
        self.pj = self.pf * volt**2
        corner = text(group, "default_operating_conditions")
        corners = [g for g in group.get_groups("operating_conditions") if corner in _names(g)]
        self.volts = volt * (
            number(corners[0], "voltage") if corners else number(group, "nom_voltage")
        )
        self._templates = {
            (template.group_name == "power_lut_template", name): template
            for template in group.groups
            if template.group_name in ("lu_table_template", "power_lut_template")
            for name in _names(template)
        }

    def _unit(self, key: str, symbol: str, default: str = "") -> float:
        value = (self.group.get_attributes(key) or [default])[-1]
        written = "".join(map(name_of, value if isinstance(value, list) else [value]))
        found = re.fullmatch(rf"(\d+\.?\d*)\s*([munpf]?){symbol}", written, re.IGNORECASE)
        if not found or not float(found[1]):
            raise ValueError(f"{key} cannot be {written!r}" if written else f"{key} is missing")
        return float(found[1]) * _PREFIXES[found[2].lower()]

    def table(self, parent: Any, key: str, unit: float) -> Table | None:
        """A table of a `timing` or `internal_power` group, with two points or more a side."""
        if not (groups := parent.get_groups(key)):
            return None
        axes = self._axes(groups[0], key)
        values = unit * _numbers(self._list(groups[0], "values"), key)
        shape = [len(points) for points in axes.values()]
        if values.size != math.prod(shape):
            raise ValueError(f"{key} has {values.size} values, not {math.prod(shape)}")
        # Any third variable, such as another output's load, is taken at its first point.
        values = values.reshape(shape)[
            tuple(slice(None) if name in _DOWN + _ACROSS else 0 for name in axes)
        ]
        if next(iter(axes), None) in _ACROSS:
            values = values.T
        down, across = (
            next((axes[name] for name in names if name in axes), np.zeros(1))
            for names in (_DOWN, _ACROSS)
        )
        values = values.reshape(len(down), len(across))
        down, across = (p if len(p) > 1 else np.array([0.0, 1.0]) for p in (down, across))
        values = np.broadcast_to(values, (len(down), len(across)))
        return Table(down.tolist(), across.tolist(), values.tolist())

    def _list(self, group: Any, key: str) -> str:
        parts = (group.get_attributes(key) or [[]])[-1]
        names = map(str, parts if isinstance(parts, list) else [parts])
        return " ".join(self._lists.get(name, name) for name in names)

    def _axes(self, group: Any, key: str) -> dict[str, np.ndarray]:
        name = next(iter(_names(group)), "scalar")
        if name == "scalar":
            return {}
        template = self._templates.get((key.endswith("power"), name))
        if template is None:
            raise ValueError(f"{key} uses the template {name}, which is not defined")
        axes = {}
        for n in (1, 2, 3):
            if variable := text(template, f"variable_{n}"):
                index = self._list(group, f"index_{n}") or self._list(template, f"index_{n}")
                points = _numbers(index, f"index_{n} of {key}")
                if not len(points) or (np.diff(points) <= 0).any():
                    raise ValueError(f"index_{n} of {key} does not rise")
                axes[variable] = points * (self.pf if variable == _LOAD else self.ns)
        return axes


def _names(group: Any) -> list[str]:
    return [name_of(argument) for argument in group.args]
