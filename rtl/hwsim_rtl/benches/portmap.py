"""The port map of a MAC array that hwsim did not write. docs/cross-check.md describes each key."""

import re
import reprlib
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from hwsim_rtl.benches.files import IDENTIFIER, PortMapError

FORMAT = 1
CONSTANTS = ("bias", "multiplier", "shift")
MAX_NUMBER = 1 << 16
MAX_FILE_BYTES = 1 << 16
# tomllib needs memory in the square of a dotted key's depth.
_MAX_DOTS_PER_LINE = 1000


def _cure(advice: str) -> WrapValidator:
    """Replaces pydantic's complaint about a value by what to give in its place."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value.strip() if isinstance(value, str) else value)
        except ValidationError:
            raise ValueError(advice) from None

    return WrapValidator(validate)


def _from(lowest: int) -> tuple[Any, WrapValidator]:
    advice = f"give a whole number from {lowest} to {MAX_NUMBER}, without quotes"
    return Field(ge=lowest, le=MAX_NUMBER), _cure(advice)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError
    return text


_LETTERS = "letters, digits, _ and $"
_Name = Annotated[str, Field(pattern=re.compile(rf"\A{IDENTIFIER.pattern}\Z", re.ASCII))]
_FlagName = Annotated[str, Field(pattern=re.compile(rf"\A!?{IDENTIFIER.pattern}\Z", re.ASCII))]
_OneOrMore = BeforeValidator(_as_tuple)
_Dataflow = Literal["weight_stationary", "output_stationary", "dot_product", "hwsim"]

Switch = Annotated[bool, _cure("give true or false, without quotes")]
Count = Annotated[int, *_from(0)]
Positive = Annotated[int, *_from(1)]
Width = Annotated[int, *_from(2)]
Port = Annotated[_Name | Literal[""], _cure(f"give a Verilog name of {_LETTERS}")]
Ports = Annotated[
    tuple[_Name, ...], _OneOrMore, _cure(f"give a name of {_LETTERS}, or a list of them")
]
FlagPort = Annotated[
    _FlagName | Literal[""], _cure(f"give a name of {_LETTERS}, after ! if it is active low")
]
FlagPorts = Annotated[
    tuple[_FlagName, ...],
    BeforeValidator(lambda value: () if value == "" else _as_tuple(value)),
    _cure(f"give a name of {_LETTERS}, after ! if it is active low, or a list of them"),
]
Paths = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]+$")], ...],
    _OneOrMore,
    _cure("give a path, or a list of them"),
]
Values = Annotated[
    dict[_Name, int | bool | Annotated[str, AfterValidator(_printable)]],
    _cure("give Verilog names, each with a whole number or a line of text"),
]
Levels = Annotated[dict[_Name, int | bool], _cure("give ports, each with a whole number")]
Names = Annotated[dict[_Name, _Name], _cure("give our ports, each with its name in the module")]
Dataflow = Annotated[_Dataflow, _cure(f"choose from {', '.join(get_args(_Dataflow))}")]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Lanes(Table):
    """Ports that carry several codes side by side."""

    data: Ports = ()
    lanes: Positive | None = None
    lane_bits: Positive | None = None
    msb_first: Switch = False

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> dict[str, Any]:
        """`bias = "b"` is short for a table with `data = "b"`."""
        return dict(given) if isinstance(given, Mapping) else {"data": given}


class Constant(Lanes):
    """One of the requantizer's constants: a port, or a `value` that is built in."""

    value: Count | None = None


class PartialSums(Lanes):
    skew: Count = 0


class Stream(PartialSums):
    signed: Switch = True
    valid: FlagPorts = ()
    ready: FlagPorts = ()


class Activations(Stream):
    first: FlagPorts = ()
    last: FlagPorts = ()
    clear: FlagPort = ""
    index: Port = ""
    length: Port = ""


class Tile(Stream):
    """A stream whose beats make up a tile of rows by columns."""

    by_column: Switch = False
    reverse: Switch = False


class Weights(Tile):
    index: Port = ""
    commit: FlagPort = ""


class Results(Tile):
    bits: Width | None = None
    latency: Count | None = None
    done: FlagPorts = ()
    read: FlagPorts = ()


class PortMap(Table):
    """How to build and drive a module. A port's name begins with `!` if it is active low."""

    format: Annotated[int, Field(ge=FORMAT, le=FORMAT), _cure(f"write format = {FORMAT}")] = FORMAT
    dataflow: Dataflow
    rows: Positive | None = None
    columns: Positive | None = None
    top: Port = ""
    files: Paths = ()
    include: Paths = ()
    parameters: Values = {}
    defines: Values = {}
    clock: Port = "clk"
    reset: FlagPort = ""
    reset_cycles: Positive = 2
    tie: Levels = {}
    names: Names = {}
    stalls: Switch = True
    overlap: Switch = False
    gap: Count = 0
    depth: Positive | None = None
    patience: Positive = 1000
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
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        dots = max(line.count(b".") for line in content.split(b"\n"))
        if len(content) > MAX_FILE_BYTES or dots > _MAX_DOTS_PER_LINE:
            raise PortMapError(f"{path} is too large or too deep for a port map: check the path")
        try:
            table = tomllib.loads(content.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise PortMapError(f"{path} is not TOML in UTF-8 ({error}): mend it") from error
        return cls.from_dict(table)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Read what such a file holds."""
        found = content.get("format")
        if type(found) is int and found > FORMAT:
            raise PortMapError(
                f"port map format {found} is newer than this release reads: upgrade hwsim"
            )
        try:
            return cls.model_validate(dict(content))
        except ValidationError as error:
            # A misspelled or misplaced key comes first, since it also leaves its own key missing.
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            raise PortMapError(_message(first)) from None

    @property
    def is_raw(self) -> bool:
        """Whether the results are sums, with no requantizer after them."""
        return not self.shift.data and self.shift.value is None

    @property
    def accumulates(self) -> bool:
        """Whether the array itself adds up the tiles of a longer dot product."""
        return bool(self.activations.first or self.activations.last or self.activations.clear)


def _message(error: Any) -> str:
    """One of pydantic's errors as a line that names the key and the cure."""
    *tables, name = map(str, error["loc"])
    key = ".".join([*tables, name])
    if error["type"] == "missing":
        return f"it has no {key}: choose from {', '.join(get_args(_Dataflow))}"
    if error["type"] == "value_error":
        return f"{key} cannot be {reprlib.repr(error['input'])}: {error['ctx']['error']}"
    table: Any = PortMap.model_fields[tables[0]].annotation if tables else PortMap
    if name in PortMap.model_fields:
        cure = f"move {name} above the first [table]"
    elif nearest := get_close_matches(name.lower(), table.model_fields, n=1):
        cure = f"did you mean {nearest[0]}?"
    else:
        cure = f"choose from {', '.join(table.model_fields)}"
    return f"there is no key {key[:80]!r}: {cure}"
