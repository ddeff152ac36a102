"""Dataclass fields with bounds, which pydantic checks, and a `tag` for a design's name."""

from collections.abc import Collection
from dataclasses import field, fields
from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, create_model

from hwsim.files import validated


def bounded(default: float | None, lowest: int, highest: int, tag: str = "") -> Any:
    """A number from `lowest` to `highest`. A default of None means derived."""
    return field(default=default, metadata={"range": (lowest, highest), "tag": tag})


def tagged(default: bool | str | None, tag: str = "") -> Any:
    """A switch or a choice, whose annotation lists its values."""
    return field(default=default, metadata={"tag": tag})


def check_settings(config: Any) -> None:
    """Refuse the first field of `config` whose value is not valid."""
    for name, value in vars(config).items():
        if isinstance(value, np.generic):  # as from a notebook's np.arange
            object.__setattr__(config, name, value.item())
    validated(_record_type(config.__class__), vars(config))


@cache
def _record_type(config_type: Any) -> type[BaseModel]:
    """A model with the same fields. The dataclass itself would check again as it was made."""
    typed: dict[str, Any] = {}
    for setting in fields(config_type):
        if setting.metadata:
            lowest, highest = setting.metadata.get("range", (None, None))
            typed[setting.name] = setting.type, Field(ge=lowest, le=highest)
    return create_model(config_type.__name__, __config__=ConfigDict(strict=True), **typed)


def non_default_tags(config: Any, skip: Collection[str]) -> list[str]:
    """A short word for each setting that is not at its default."""
    words = []
    for setting in fields(config):
        value = getattr(config, setting.name)
        if setting.metadata and setting.name not in skip and value != setting.default:
            shown = "" if isinstance(value, bool) else str(value).removesuffix(".0")
            words.append(setting.metadata["tag"] + shown)
    return words
