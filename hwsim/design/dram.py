"""A DRAM part: the figures of one channel, and the file that holds them. See docs/dram.md."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, with_config

from hwsim.errors import InputError, suggestion
from hwsim.files import check_format, prefix_errors, read_toml, validated

FORMAT = 1
SHIPPED = ("lpddr4", "ddr3l")

# The bounds are wide enough for any real part, and catch a figure in the wrong unit.
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Price = Annotated[_Number, Field(ge=0, le=10000)]
_Bytes = Annotated[int, Field(strict=True, ge=1, le=1 << 20)]
_Words = Annotated[str, Field(pattern=r"\S", description="some words in quotes")]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class _Sourced:
    source: _Words


@dataclass(frozen=True)
class Bandwidth(_Sourced):
    peak_gb_per_second: Annotated[_Number, Field(ge=0.01, le=1000)]
    sustained_share: Annotated[_Number, Field(ge=0.01, le=1)]


@dataclass(frozen=True)
class Activation(_Sourced):
    page_bytes: _Bytes
    nj: _Price


@dataclass(frozen=True)
class Burst(_Sourced):
    bytes: _Bytes
    read_nj: _Price
    write_nj: _Price


@dataclass(frozen=True)
class Io(_Sourced):
    read_pj_per_bit: _Price
    write_pj_per_bit: _Price


@dataclass(frozen=True)
class Refresh(_Sourced):
    nj: _Price
    interval_us: Annotated[_Number, Field(ge=0.1, le=1000)]


@dataclass(frozen=True)
class Standby(_Sourced):
    mw: _Price


@dataclass(frozen=True)
class Interface(_Sourced):
    mm2: _Price


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class DramPart:
    name: _Words
    bandwidth: Bandwidth
    activation: Activation
    burst: Burst
    io: Io
    refresh: Refresh
    standby: Standby
    interface: Interface
    format: int = FORMAT

    @property
    def sustained_gb_per_second(self) -> float:
        return self.bandwidth.peak_gb_per_second * self.bandwidth.sustained_share

    @property
    def tag(self) -> str:
        """For a design's name, which is also a folder's: plain characters, and a hash."""
        letters = re.sub("[^a-z0-9]", "", self.name.lower())[:16] or "dram"
        return f"{letters}-{hashlib.sha256(repr(self).encode()).hexdigest()[:6]}"

    def to_dict(self) -> dict[str, Any]:
        """The content of its file."""
        return asdict(self)

    @staticmethod
    def from_dict(content: Mapping[str, Any]) -> "DramPart":
        check_format(content.get("format", FORMAT), FORMAT, "DRAM")
        return validated(DramPart, content, missing="add it, since no figure has a default")


@cache
def shipped_part(name: str) -> DramPart:
    return _read_part(Path(__file__).with_name("dram_parts") / f"{name}.toml")


def chosen_dram(setting: Any, folder: Path = Path()) -> str | DramPart:
    """A shipped part's name, or else the part in a table or in a file, relative to `folder`."""
    if isinstance(setting, DramPart):
        return setting
    if isinstance(setting, Mapping):
        with prefix_errors("dram"):
            return DramPart.from_dict(setting)
    choices = f"give {', '.join(SHIPPED)} or the path of a DRAM file"
    if not isinstance(setting, str | PathLike):
        raise InputError(f"dram cannot be {setting!r}: {choices}")
    if (name := str(setting).strip().lower()) in SHIPPED:
        return name
    path = folder / Path(setting).expanduser()
    if re.fullmatch(r"[\w-]{0,64}", name) and not path.is_file():
        raise InputError(f"there is no DRAM {setting!r}: {suggestion(name, SHIPPED, choices)}")
    return _read_part(path)


def _read_part(path: Path) -> DramPart:
    content = read_toml(path, "DRAM")
    with prefix_errors(path):
        return DramPart.from_dict(content)
