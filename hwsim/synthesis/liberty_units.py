"""Reads a Liberty file's numbers and tables in the units that its header declares."""

import math
import re

import numpy as np

from hwsim.synthesis.cells import Table
from hwsim.synthesis.liberty_syntax import Group

_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_SEPARATORS = str.maketrans('",\\', "   ")
# Which way each variable runs in a `Table`.
_DOWN = ("input_net_transition", "input_transition_time", "constrained_pin_transition")
_LOAD = "total_output_net_capacitance"
_ACROSS = (_LOAD, "related_pin_transition")
# With the values that Liberty gives them by default.
_THRESHOLDS = {
    f"{point}_threshold_pct_{edge}": percent
    for point, percent in {"input": 50, "output": 50, "slew_lower": 20, "slew_upper": 80}.items()
    for edge in ("rise", "fall")
} | {"slew_derate_from_library": 1}
# All tables are padded to the largest. Real ones have about 7 points a side.
MAX_POINTS = 50
MAX_LIST_CHARACTERS = 1_000_000


def number(group: Group, key: str, default: float | None = None) -> float:
    written = group.text(key)
    if not written and default is None:
        raise ValueError(f"{key} is missing")
    found = numbers(written or str(default), key)
    # Some tools write a small negative leakage for a rail.
    if len(found) != 1 or (found[0] < 0 and key not in ("value", "cell_leakage_power")):
        raise ValueError(f"{key} cannot be {written!r}")
    return float(found[0])


def numbers(written: str, what: str) -> np.ndarray:
    if len(written) > MAX_LIST_CHARACTERS:
        raise ValueError(f"{what} has over {MAX_LIST_CHARACTERS:,} characters")
    try:
        found = np.array(written.translate(_SEPARATORS).split(), float)
    except ValueError as error:
        raise ValueError(f"{what} holds {str(error).split(': ')[-1]}, not a number") from error
    if not np.isfinite(found).all():
        raise ValueError(f"{what} holds a number that is not finite")
    return found


class Header:
    """What a `library` group says for all its cells. `ns` is its unit of time in ns, and so on."""

    def __init__(self, group: Group) -> None:
        self.group = group
        if (model := group.text("delay_model")) not in ("", "table_lookup"):
            raise ValueError(f"its delay_model is {model}, and only table_lookup is read")
        volt = self._unit("voltage_unit", "V", "1V")
        self.ns = self._unit("time_unit", "s", "1ns", of=1e-9)
        self.pf = self._unit("capacitive_load_unit", "F", of=1e-12)
        self.mw = self._unit("leakage_power_unit", "W", of=1e-3)
        self.pj = self.pf * volt**2
        self.thresholds = {key: number(group, key, usual) for key, usual in _THRESHOLDS.items()}
        corner = group.text("default_operating_conditions")
        corners = [g for g in group.groups("operating_conditions") if corner in g.names]
        self.volts = volt * (
            number(corners[0], "voltage") if corners else number(group, "nom_voltage")
        )
        self._templates = {
            (template.kind == "power_lut_template", name): template
            for template in group.children
            if template.kind in ("lu_table_template", "power_lut_template")
            for name in template.names
        }

    def _unit(self, key: str, symbol: str, default: str = "", of: float = 1) -> float:
        written = self.group.text(key) or default
        found = re.fullmatch(rf"(\d+\.?\d*)\s*([munpf]?){symbol}", written, re.IGNORECASE)
        if not found or not float(found[1]):
            raise ValueError(f"{key} cannot be {written!r}" if written else f"{key} is missing")
        return float(found[1]) * _PREFIXES[found[2].lower()] / of

    def table(self, parent: Group, key: str, unit: float) -> Table | None:
        """A table of a `timing` or `internal_power` group, with two points or more a side."""
        if not (groups := parent.groups(key)):
            return None
        axes = self._axes(groups[0], key)
        values = unit * numbers(groups[0].text("values"), key)
        shape = [len(points) for points in axes.values()]
        if values.size != math.prod(shape):
            raise ValueError(f"{key} has {values.size} values, not {math.prod(shape)}")
        # A third variable, such as another output's load, is taken at its first point.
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

    def _axes(self, group: Group, key: str) -> dict[str, np.ndarray]:
        name = group.name or "scalar"
        if name == "scalar":
            return {}
        template = self._templates.get((key.endswith("power"), name))
        if template is None:
            raise ValueError(f"{key} uses the template {name}, which is not defined")
        axes = {}
        for n in (1, 2, 3):
            if variable := template.text(f"variable_{n}"):
                index = group.text(f"index_{n}") or template.text(f"index_{n}")
                points = numbers(index, f"index_{n} of {key}")
                if not len(points) or (np.diff(points) <= 0).any():
                    raise ValueError(f"index_{n} of {key} does not rise")
                if len(points) > MAX_POINTS:
                    raise ValueError(f"index_{n} of {key} has over {MAX_POINTS} points")
                axes[variable] = points * (self.pf if variable == _LOAD else self.ns)
        return axes
