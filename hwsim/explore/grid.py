"""What a sweep or an estimate tries: designs, and the batch and the beam that each runs with."""

import re
from collections.abc import Iterable, Mapping, Sized
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from hwsim.defaults import WIDTHS
from hwsim.design import Design
from hwsim.design.file import flatten, merge_settings, read_settings, setting_name
from hwsim.design.limits import check_batch, check_beam
from hwsim.errors import InputError

# Several values, or one, or text with commas between them.
Values = Iterable[Any] | int | float | Path

MAX_DESIGNS = 10_000
_WIDTH_KEYS = {"bits", "weight_bits", "activation_bits"}


class Running(NamedTuple):
    """How a design is run. These may be varied as its settings are, though they are not its own."""

    batch: int = 1
    beam: int = 1

    def suffix(self, usual: "Running") -> str:
        """What a point's name gains, as in `-batch4`."""
        values = zip(self._fields, self, usual, strict=True)
        return "".join(f"-{key}{value}" for key, value, given in values if value != given)


class Case(NamedTuple):
    design: Design
    running: Running


def case_grid(
    design: Design | str | Path | None,
    bits: Values | None,
    settings: Mapping[str, Any],
    vary: Mapping[str, Values],
    usual: Running,
) -> list[Case]:
    """Each design of the grid, with each batch and beam in `vary`, or else with the usual ones."""
    batches, beams = (_counts(key, vary.get(key, n)) for key, n in usual._asdict().items())
    for batch in batches:
        check_batch(batch)
    for beam in beams:
        check_beam(beam)
    of_design = {key: values for key, values in vary.items() if key not in Running._fields}
    designs = design_grid(design, bits, settings, of_design)
    _check_size(designs, batches, beams)
    cases = (Case(d, Running(batch, beam)) for batch, beam, d in product(batches, beams, designs))
    return list(dict.fromkeys(cases))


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
    _check_size(*axes, widths)
    designs = (
        Design().with_settings(merge_settings(base, width, settings, *varied))
        for *varied, width in product(*axes, widths)
    )
    return list(dict.fromkeys(designs))


def _check_size(*axes: Sized) -> None:
    if prod(map(len, axes)) > MAX_DESIGNS:
        raise InputError(
            f"the grid has more than {MAX_DESIGNS:,} designs: vary fewer settings or values, "
            "or let hwsim search choose them"
        )


def _counts(key: str, values: Values) -> list[Any]:
    """Text that is not a whole number stays as it is, for its check to refuse."""
    listed = _listed(key, values)
    return [int(n) if re.fullmatch(r"\d{1,9}", str(n)) else n for n in listed]


def _listed(key: str, values: Values) -> list[Any]:
    if isinstance(values, str):
        values = filter(None, map(str.strip, values.split(",")))
    # One more than fits is enough to refuse, and a range may be too long to list.
    listed = list(islice(values, MAX_DESIGNS + 1)) if isinstance(values, Iterable) else [values]
    if not listed:
        raise InputError(f"{key} has no values to try: list some, with commas between them")
    return listed
