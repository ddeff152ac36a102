"""The designs that a sweep tries."""

from collections.abc import Iterable, Mapping
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any

from hwsim.defaults import WIDTHS
from hwsim.design import Design
from hwsim.design.file import flatten, merge_settings, read_settings, setting_name
from hwsim.errors import InputError

# Several values, or one, or text with commas between them.
Values = Iterable[Any] | int | float

MAX_DESIGNS = 10_000
_WIDTH_KEYS = {"bits", "weight_bits", "activation_bits"}


def design_grid(
    design: Design | str | Path | None,
    bits: Values | None,
    settings: Mapping[str, Any],
    vary: Mapping[str, Values],
) -> list[Design]:
    """Every combination of `bits` and `vary`, each once.

    Each argument overrides those before it. The default widths apply only if none gives a width.
    """
    if isinstance(design, Design):
        base = flatten(design.to_dict())
    else:
        base = {} if design is None else read_settings(design)
    typed = {setting_name(key) for key in (*settings, *vary)}
    widths: list[dict[str, Any]]
    if bits is not None:
        if "bits" in typed or typed >= _WIDTH_KEYS - {"bits"}:
            raise InputError("the widths are given twice: keep --bits, or --set and --vary")
        widths = [{"bits": width} for width in _listed("bits", bits)]
    elif _WIDTH_KEYS & {*typed, *map(setting_name, base)}:
        widths = [{}]
    else:
        widths = [{"bits": width} for width in WIDTHS]

    axes = [[{key: value} for value in _listed(key, values)] for key, values in vary.items()]
    if prod(map(len, (*axes, widths))) > MAX_DESIGNS:
        raise InputError(
            f"the grid has more than {MAX_DESIGNS:,} designs: vary fewer settings or values, "
            "or let hwsim search choose them"
        )
    designs = (
        Design().with_settings(merge_settings(base, width, settings, *varied))
        for *varied, width in product(*axes, widths)
    )
    return list(dict.fromkeys(designs))


def _listed(key: str, values: Values) -> list[Any]:
    if isinstance(values, str):
        values = filter(None, map(str.strip, values.split(",")))
    # One more than fits is enough to refuse, and a range may be too long to list.
    listed = list(islice(values, MAX_DESIGNS + 1)) if isinstance(values, Iterable) else [values]
    if not listed:
        raise InputError(f"{key} has no values to try: list some, with commas between them")
    return listed
