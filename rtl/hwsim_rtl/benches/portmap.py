"""The port map of a MAC array that hwsim did not write. docs/cross-check.md describes each key."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from hwsim_rtl.benches.files import PortMapError

FORMAT = 1
DATAFLOWS = ("weight_stationary", "output_stationary", "dot_product", "hwsim")
CONSTANTS = ("bias", "multiplier", "shift")
IDENTIFIER = re.compile(r"[A-Za-z_][\w$]*", re.ASCII)
MAX_NUMBER = 1 << 16


def _key(default: Any, kind: str, lowest: int = 0) -> Any:
    """A key of the file. `kind` is one of `_KINDS`."""
    metadata = {"kind": kind, "lowest": lowest}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Lanes:
    """Ports that carry several codes side by side."""

    data: tuple[str, ...] = _key((), "ports")
    lanes: int | None = _key(None, "number", 1)
    lane_bits: int | None = _key(None, "number", 1)
    msb_first: bool = _key(False, "switch")


@dataclass(frozen=True, kw_only=True)
class Constant(Lanes):
    """One of the requantizer's constants: a port, or a `value` that is built in."""

    value: int | None = _key(None, "number")


@dataclass(frozen=True, kw_only=True)
class PartialSums(Lanes):
    skew: int = _key(0, "number")


@dataclass(frozen=True, kw_only=True)
class Stream(PartialSums):
    signed: bool = _key(True, "switch")
    valid: str = _key("", "flag")
    ready: str = _key("", "flag")


@dataclass(frozen=True, kw_only=True)
class Activations(Stream):
    first: str = _key("", "flag")
    last: str = _key("", "flag")
    clear: str = _key("", "flag")
    index: str = _key("", "port")
    length: str = _key("", "port")


@dataclass(frozen=True, kw_only=True)
class Tile(Stream):
    """A stream whose beats make up a tile of rows by columns."""

    by_column: bool = _key(False, "switch")
    reverse: bool = _key(False, "switch")


@dataclass(frozen=True, kw_only=True)
class Weights(Tile):
    index: str = _key("", "port")
    commit: str = _key("", "flag")


@dataclass(frozen=True, kw_only=True)
class Results(Tile):
    bits: int | None = _key(None, "number", 2)
    latency: int | None = _key(None, "number")
    done: str = _key("", "flag")
    read: str = _key("", "flag")


@dataclass(frozen=True, kw_only=True)
class PortMap:
    """How to build and drive a module. A port's name begins with `!` if it is active low."""

    dataflow: str = _key("", "text")
    rows: int | None = _key(None, "number", 1)
    columns: int | None = _key(None, "number", 1)
    top: str = _key("", "port")
    files: tuple[str, ...] = _key((), "paths")
    include: tuple[str, ...] = _key((), "paths")
    parameters: dict[str, Any] = _key({}, "values")
    defines: dict[str, Any] = _key({}, "values")
    clock: str = _key("clk", "port")
    reset: str = _key("", "flag")
    reset_cycles: int = _key(2, "number", 1)
    tie: dict[str, int] = _key({}, "levels")
    names: dict[str, str] = _key({}, "names")
    stalls: bool = _key(True, "switch")
    overlap: bool = _key(False, "switch")
    gap: int = _key(0, "number")
    depth: int | None = _key(None, "number", 1)
    patience: int = _key(1000, "number", 1)
    activations: Activations = Activations()
    weights: Weights = Weights()
    results: Results = Results()
    partial_sums: PartialSums = PartialSums()
    bias: Constant = Constant()
    multiplier: Constant = Constant()
    shift: Constant = Constant()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a TOML file."""
        return cls.from_dict(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Read what such a file holds."""
        found = content.get("format", FORMAT)
        if type(found) is int and found > FORMAT:
            raise PortMapError(f"port map format {found} is newer than this release reads")
        if type(found) is not int or found != FORMAT:
            raise PortMapError(f"{found!r} is not a port map format: write format = {FORMAT}")
        ports: Self = _section(cls, {k: v for k, v in content.items() if k != "format"}, "")
        if ports.dataflow not in DATAFLOWS:
            raise PortMapError(
                f"dataflow cannot be {ports.dataflow!r}: choose from {', '.join(DATAFLOWS)}"
            )
        return ports

    @property
    def is_raw(self) -> bool:
        """Whether the results are sums, with no requantizer after them."""
        return not self.shift.data and self.shift.value is None

    @property
    def accumulates(self) -> bool:
        """Whether the array itself adds up the tiles of a longer dot product."""
        return bool(self.activations.first or self.activations.last or self.activations.clear)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(IDENTIFIER.fullmatch(value))


def _is_flag(value: Any) -> bool:
    return isinstance(value, str) and _is_name(value.removeprefix("!"))


def _is_value(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and value.isprintable())


def _table_of(test: Any) -> Any:
    return lambda table: (
        isinstance(table, dict) and all(_is_name(key) and test(v) for key, v in table.items())
    )


_NAME = "letters, digits, _ and $"
# For each kind of key: what a value must pass, and what to give in its place.
_KINDS: dict[str, tuple[Any, str]] = {
    "text": (lambda v: isinstance(v, str), "text in quotes"),
    "switch": (lambda v: isinstance(v, bool), "true or false, without quotes"),
    "number": (lambda v: type(v) is int, "a whole number from {} to {}, without quotes"),
    "port": (lambda v: v == "" or _is_name(v), f"a Verilog name of {_NAME}"),
    "flag": (lambda v: v == "" or _is_flag(v), f"a name of {_NAME}, after ! if it is active low"),
    "ports": (lambda v: all(map(_is_name, v)), f"a name of {_NAME}, or a list of them"),
    "paths": (lambda v: all(isinstance(p, str) and p for p in v), "a path, or a list of them"),
    "values": (_table_of(_is_value), "Verilog names, each with a whole number or a line of text"),
    "levels": (_table_of(lambda v: isinstance(v, int)), "ports, each with a whole number"),
    "names": (_table_of(_is_name), "our ports, each with its name in the module"),
}


def _section(cls: Any, content: Mapping[str, Any], prefix: str) -> Any:
    keys, values = {key.name: key for key in fields(cls)}, {}
    for name, given in content.items():
        if name not in keys:
            raise PortMapError(f"there is no key {prefix + name!r}: {_cure(name, list(keys))}")
        key = keys[name]
        value: Any = given.strip() if isinstance(given, str) else given
        if is_dataclass(key.default):
            # `bias = "b"` is short for a table with `data = "b"`.
            table = value if isinstance(value, Mapping) else {"data": value}
            values[name] = _section(type(key.default), table, f"{name}.")
            continue
        kind, lowest = key.metadata["kind"], key.metadata["lowest"]
        if kind in ("ports", "paths"):
            value = tuple(value) if isinstance(value, list | tuple) else (value,)
        passes, wanted = _KINDS[kind]
        if not passes(value) or (kind == "number" and not lowest <= value <= MAX_NUMBER):
            wanted = wanted.format(lowest, MAX_NUMBER)
            raise PortMapError(f"{prefix}{name} cannot be {given!r}: give {wanted}")
        values[name] = value
    return cls(**values)


def _cure(name: str, keys: list[str]) -> str:
    if name in (key.name for key in fields(PortMap)):
        return f"move {name} above the first [table]"
    if nearest := get_close_matches(name.lower(), keys, n=1):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(keys)}"
