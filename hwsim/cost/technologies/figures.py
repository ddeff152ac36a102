"""The types of the figures in a technology file."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Amount = Annotated[_Number, Field(gt=0, description="a number above 0, without quotes")]
Amounts = Annotated[list[Amount], BeforeValidator(_listed)]
# A fit may find that a term costs nothing.
Price = Annotated[_Number, Field(ge=0, description="a number from 0 up, without quotes")]
Prices = dict[str, Price]
Share = Annotated[_Number, Field(ge=0, le=1, description="a number from 0 to 1, without quotes")]
Words = Annotated[str, Field(pattern=r"\S", description="some words in quotes")]


@dataclass(frozen=True)
class Entry:
    pj: Amount
    source: Words


def stated(entries: dict[str, Any]) -> dict[str, Any]:
    """Those that a file gives. TOML has no null."""
    return {key: value for key, value in entries.items() if value}
