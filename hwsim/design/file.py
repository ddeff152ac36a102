"""Both configurations together, as a TOML file and as KEY=VALUE settings."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import tomli_w

from hwsim.design.dram import chosen_dram
from hwsim.design.machine import Machine, parse_array
from hwsim.design.numerics import Numerics, parse_bits
from hwsim.errors import InputError, suggestion
from hwsim.files import check_format, output_file, prefix_errors, read_toml

FORMAT = 1
_SECTION_OF = {
    **{setting.name: "numerics" for setting in fields(Numerics)},
    **{setting.name: "machine" for setting in fields(Machine)},
    "bits": "numerics",
    "array": "machine",
}
_SHORT_FORMS = {
    "bits": ("weight_bits", "activation_bits", "microscaling"),
    "array": ("rows", "columns"),
}


@dataclass(frozen=True)
class Design:
    """Numerics and a machine that they fit."""

    numerics: Numerics = Numerics()
    machine: Machine = Machine()

    def __post_init__(self) -> None:
        self.machine.fitted(self.numerics)

    @property
    def name(self) -> str:
        return self.name_beside(Numerics())

    def name_beside(self, family: Numerics) -> str:
        """`name`, which also shows each of this family's defaults that is turned off."""
        return "-".join(filter(None, (self.numerics.name_beside(family), self.machine.name)))

    def with_settings(self, settings: Mapping[str, Any]) -> "Design":
        """A copy with these keys changed. Values may be text, as typed after `--set KEY=`.

        A key is a field of either configuration, with or without its section, or one of the short
        forms `bits` and `array`, or `widths.PATTERN`.
        """
        return Design(*_configurations(self, settings))

    def to_dict(self) -> dict[str, Any]:
        """The content of the design file. Derived settings are left out.

        A user's own DRAM part is written out whole, so that the design needs no other file.
        """
        numerics, machine = (
            {key: value for key, value in asdict(config).items() if value is not None}
            for config in (self.numerics, self.machine)
        )
        numerics["widths"] = dict(self.numerics.widths)
        return {"format": FORMAT, "numerics": numerics, "machine": machine}

    @staticmethod
    def from_dict(content: Mapping[str, Any]) -> "Design":
        return Design().with_settings(flatten(content))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict())

    def save(self, path: str | Path) -> None:
        """Write it to a new file, or in place of a design file that hwsim wrote."""
        with output_file(path, "design") as draft:
            draft.write_bytes(self.to_toml().encode())


def load_design(path: str | Path) -> Design:
    """Read a design file. Settings that it leaves out keep their defaults."""
    settings = read_settings(path)
    with prefix_errors(path):
        return Design().with_settings(settings)


def read_settings(path: str | Path) -> dict[str, Any]:
    """The settings that a design file states, each valid by itself.

    Whether they fit together is left open, since the command line may still change some.
    """
    content = read_toml(path, "design")
    with prefix_errors(path):
        settings = flatten(content)
        for key in settings:
            if setting_name(key) == "dram":
                settings[key] = chosen_dram(settings[key], Path(path).expanduser().parent)
        _configurations(Design(), settings)
        _check_stated_once(settings)
    return settings


def flatten(content: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a design file as settings."""
    settings = dict(content)
    check_format(settings.pop("format", FORMAT), FORMAT, "design")
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and key not in ("widths", "dram"):
            flat.update({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            flat[key] = value
    return flat


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The layers as one, in an order in which each setting overrides those before it."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            merged.pop(key, None)
            merged[key] = value
    return merged


def stated_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The value that the settings give to each field that they name, with short forms spelt out."""
    numerics, machine = _configurations(Design(), settings)
    values = {**vars(numerics), "widths": dict(numerics.widths), **asdict(machine)}
    keys = (_locate(typed_key)[1] for typed_key in settings)
    named = {field for key in keys for field in _SHORT_FORMS.get(key, (key,))}
    return {key: value for key, value in values.items() if key in named and value != {}}


def setting_name(typed_key: str) -> str:
    """The key without its section. Refuses an unknown key."""
    _, key, pattern = _locate(typed_key)
    return f"{key}.{pattern}" if pattern else key


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Split each `KEY=VALUE`."""
    settings: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{assignment!r} is not a setting: write KEY=VALUE")
        settings = merge_settings(settings, {key.strip(): value.strip()})
    return settings


def _configurations(design: Design, settings: Mapping[str, Any]) -> tuple[Numerics, Machine]:
    changes: dict[str, dict[str, Any]] = {"numerics": {}, "machine": {}}
    widths = dict(design.numerics.widths)
    for typed_key, value in settings.items():
        section, key, pattern = _locate(typed_key)
        if key == "widths":
            # The last match wins, so a pattern that is set again moves to the end.
            widths = merge_settings(widths, {pattern: value} if pattern else _width_table(value))
        elif key == "bits":
            changes[section].update(parse_bits(value))
        elif key == "array":
            pair = parse_array(str(value))
            changes[section].update(rows=pair[0], columns=pair[1])
        elif key == "dram":
            changes[section][key] = value
        else:
            changes[section][key] = _parse_value(value)
    return (
        replace(design.numerics, **changes["numerics"], widths=tuple(widths.items())),
        replace(design.machine, **changes["machine"]),
    )


def _check_stated_once(settings: Mapping[str, Any]) -> None:
    """The order of a file's keys means nothing in TOML, so none may override another."""
    stated_by: dict[str, str] = {}
    for name in map(setting_name, settings):
        for key in _SHORT_FORMS.get(name, (name,)):
            if key in stated_by:
                first, second = sorted((stated_by[key], name))
                raise InputError(f"{first} and {second} both set {key}: keep one of them")
            stated_by[key] = name


def _locate(typed_key: str) -> tuple[str, str, str]:
    """The section, the field and, for `widths`, the pattern that a key names."""
    head, dot, rest = typed_key.partition(".")
    section, name = (head, rest) if dot and head != "widths" else ("", typed_key)
    key, _, pattern = name.partition(".")
    home = _SECTION_OF.get(key)
    if home and section in ("", home) and (key == "widths" or not pattern):
        return home, key, pattern.strip("\"'")
    if home and section:
        cure = f"did you mean {home}.{key}?"
    else:
        cure = suggestion(key, _SECTION_OF, f"the settings are {', '.join(_SECTION_OF)}")
    raise InputError(f"unknown setting {typed_key!r}: {cure}")


def _width_table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or any(isinstance(v, Mapping) for v in value.values()):
        raise InputError('widths takes quoted patterns, as in widths."decoder.*.ffn.*" = "w4a8"')
    return value


def _parse_value(value: Any) -> Any:
    """Read typed text as TOML would, or as a bare word. `auto` stands for a derived setting."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    try:
        return tomllib.loads(f"value = {word}")["value"]
    except (ValueError, RecursionError):
        return None if word == "auto" else word
