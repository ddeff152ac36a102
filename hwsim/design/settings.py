"""Dataclass fields that know their valid values."""

from dataclasses import field, fields
from typing import Any

import numpy as np

from hwsim.errors import InputError


def whole(default: int | None, lowest: int, highest: int, tag: str = "") -> Any:
    """An integer setting. A default of None means derived. `tag` marks it in a point's name."""
    return field(default=default, metadata={"type": int, "range": (lowest, highest), "tag": tag})


def real(default: float, lowest: float, highest: float, tag: str = "") -> Any:
    return field(default=default, metadata={"type": float, "range": (lowest, highest), "tag": tag})


def choice(default: str, options: tuple[str, ...]) -> Any:
    return field(default=default, metadata={"type": str, "options": options, "tag": ""})


def switch(default: bool, tag: str) -> Any:
    return field(default=default, metadata={"type": bool, "tag": tag})


def check_settings(config: Any) -> None:
    """Refuse the first field of `config` whose value is not valid."""
    for setting in fields(config):
        value, rule = getattr(config, setting.name), setting.metadata
        if not rule or (value is None and setting.default is None):
            continue
        if isinstance(value, np.generic):  # as from a notebook's np.arange
            object.__setattr__(config, setting.name, value := value.item())
        if rule["type"] is bool:
            valid, expected = isinstance(value, bool), "true or false"
        elif rule["type"] is str:
            valid, expected = value in rule["options"], "one of " + ", ".join(rule["options"])
        else:
            lowest, highest = rule["range"]
            valid = type(value) in (int, rule["type"]) and lowest <= value <= highest
            noun = "a whole number" if rule["type"] is int else "a number"
            expected = f"{noun} from {lowest} to {highest}"
        if not valid:
            raise InputError(f"{setting.name} cannot be {value!r}: give {expected}")


def non_default_tags(config: Any, skip: tuple[str, ...]) -> list[str]:
    """A short word for each setting that is not at its default."""
    words = []
    for setting in fields(config):
        value = getattr(config, setting.name)
        if setting.metadata and setting.name not in skip and value != setting.default:
            shown = "" if isinstance(value, bool) else str(value).removesuffix(".0")
            words.append(setting.metadata["tag"] + shown)
    return words
