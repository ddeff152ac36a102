"""Reads the constants of a "Checkpoint format 1" manifest, and holds it to the wiring."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, TypeVar

from torch import Tensor

from hwsim_golden.exact import Operand
from hwsim_golden.scalar import ROUNDINGS, Format
from hwsim_golden.search import Generation
from hwsim_golden.wiring import Architecture, Wiring

FORMAT = 1
MAX_DEPTH = 100  # far beyond any real manifest, and far short of Python's recursion limit
Record = TypeVar("Record", Architecture, Format, Generation)

# The features that a checkpoint of release 0.1.0 lacks, and what each family stands for.
_IMPLIED = ("norm", "norm_place", "positions", "embedding_norm")
_FAMILIES = {
    "t5": ("rms", "before", "relative_bias", False),
    "marian": ("layer", "after", "table", False),
    "bart": ("layer", "after", "table", True),
}
_REQUANTIZE = ("bias", "multiplier", "shift")
# For each kind of operation: its arrays, and its other constants.
_CONSTANTS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "gather": (("table", "multiplier", "shift"), ("table_format",)),
    "rescale": (_REQUANTIZE, ()),
    "multiply": (_REQUANTIZE, ()),
    "linear": (("weight", *_REQUANTIZE), ("weight_format", "accumulator_bits")),
    "append": ((), ()),
    "scores": (("multiplier", "shift"), ("heads", "accumulator_bits")),
    "context": (("multiplier", "shift"), ("heads", "accumulator_bits")),
    "softmax": (
        ("table", "position_bias"),
        ("causal", "fraction_bits", "table_shift", "sum_bits", "reciprocal_bits"),
    ),
    "add": ((), ("left_shift", "right_shift", "shift")),
    "norm": (("gain", "bias", "shift"), ("centred", "epsilon", "norm_bits")),
    "activation": (("table", *_REQUANTIZE), ("segment_shift",)),
    "rotate": (_REQUANTIZE, ("block",)),
    "token_range": ((), ("multiplier", "shift", "code_shift", "reciprocal_bits")),
}


class CheckpointError(ValueError):
    """The checkpoint is not one that docs/numerics.md describes."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`constants` maps each operation's name to the keyword arguments of its function."""

    architecture: Architecture
    generation: Generation
    logit_fraction_bits: int
    constants: Mapping[str, Mapping[str, Any]]


def read_checkpoint(manifest: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Checkpoint:
    if not isinstance(manifest, Mapping):
        raise CheckpointError("the manifest is not a JSON object")
    if _deeper_than(MAX_DEPTH, manifest):
        raise CheckpointError(f"the manifest is nested too deeply: more than {MAX_DEPTH} levels")
    if manifest.get("format") != FORMAT:
        raise CheckpointError(
            f"the checkpoint has format {manifest.get('format')!r}, but this golden model reads "
            f"only format {FORMAT}: use the release of hwsim that wrote it"
        )
    try:
        return _read(manifest, tensors)
    except KeyError as error:
        raise CheckpointError(f"the manifest lacks {error}") from error
    except (TypeError, ValueError) as error:
        raise CheckpointError(str(error)) from error


def _deeper_than(levels: int, value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return levels == 0 or any(_deeper_than(levels - 1, item) for item in value)


def _read(manifest: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Checkpoint:
    rounding, fraction_bits = manifest["numerics"]["rounding"], manifest["logit_fraction_bits"]
    if rounding not in ROUNDINGS:
        raise ValueError(f"the rounding {rounding!r} is not one of {', '.join(ROUNDINGS)}")
    if not 0 <= fraction_bits <= 16:
        raise ValueError(f"logit_fraction_bits must be from 0 to 16, not {fraction_bits}")

    operations: dict[str, Mapping[str, Any]] = {}
    for operation in (*manifest["encode"], *manifest["decode_step"]):
        if operation["name"] in operations:
            raise ValueError(f"two operations are named {operation['name']}")
        operations[operation["name"]] = operation
    architecture = _architecture(manifest["architecture"])
    _check_wiring(architecture, operations)

    constants = {}
    for name, operation in operations.items():
        try:
            constants[name] = {**_constants(operation, tensors), "rounding": rounding}
        except KeyError as error:
            raise ValueError(f"{name} lacks {error}") from error
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from error
    generation = _record(Generation, manifest["generation"])
    return Checkpoint(architecture, generation, fraction_bits, constants)


def _architecture(entries: Mapping[str, Any]) -> Architecture:
    if any(feature in entries for feature in _IMPLIED):
        return _record(Architecture, entries)
    family = entries["family"]
    if family not in _FAMILIES:
        raise ValueError(f"an architecture of the family {family!r} needs {', '.join(_IMPLIED)}")
    implied = dict(zip(_IMPLIED, _FAMILIES[family], strict=True))
    return _record(Architecture, {**entries, **implied})


def _check_wiring(architecture: Architecture, operations: Mapping[str, Mapping[str, Any]]) -> None:
    """Walk the wiring with each operation's name standing for its result."""
    unused = set(operations)

    def visit(name: str, kind: str, *inputs: str, **fixed: bool) -> str:
        if name not in operations:
            raise ValueError(f"the wiring needs the {kind} {name}, which the checkpoint lacks")
        for key, wired in {"op": kind, **fixed}.items():
            if (found := operations[name].get(key)) != wired:
                raise ValueError(f"{name} has {key} = {found!r}, but the wiring says {wired!r}")
        for source in inputs:
            if source.endswith("_range") and kind != "linear":
                raise ValueError(f"{name} reads {source}, whose row scale only a linear can apply")
            if kind == "append" and operations[name]["out"] != operations[source]["out"]:
                raise ValueError(f"{name} must have the format of {source}")
        if kind == "context" and not inputs[0].endswith(".softmax"):
            raise ValueError(f"{inputs[0]} would lose the softmax's row scale")
        if name.endswith(".self.softmax") and architecture.positions == "relative_bias":
            if operations[name].get("position_bias") is None:
                raise ValueError(f"{name} has no position_bias, but the wiring needs one")
        elif kind == "softmax" and operations[name].get("position_bias") is not None:
            raise ValueError(f"{name} has a position_bias, but the wiring has none")
        unused.discard(name)
        return name

    wiring = Wiring(architecture, operations, visit)
    logits = wiring.decode("tokens", "positions", wiring.encode("tokens", "positions"))
    if unused:
        raise ValueError(f"the wiring does not use {', '.join(sorted(unused))}")
    out = _record(Format, operations[logits]["out"])
    if (out.bits, out.signed) != (32, True):
        raise ValueError(f"logits are signed and have 32 bits, not {out}")


def _constants(operation: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    arrays, others = _CONSTANTS[operation["op"]]
    constants: dict[str, Any] = {}
    for key in (*others, "out"):
        is_format = key == "out" or key.endswith("_format")
        constants[key] = _record(Format, operation[key]) if is_format else operation[key]
    for key in arrays:
        name = operation[key]
        if name is None and key == "position_bias":
            continue
        if name not in tensors or tensors[name].is_floating_point():
            raise ValueError(f"its {key}, {name!r}, is not an integer tensor of the checkpoint")
        constants[key] = tensors[name]
    if "weight" in constants:
        constants["weight"] = Operand.of(constants["weight_format"].less_zero(constants["weight"]))
    return constants


def _record(kind: type[Record], entries: Mapping[str, Any]) -> Record:
    """Keys that `kind` does not have are ignored, and those with a default may be absent."""
    names = [f.name for f in fields(kind) if f.default is MISSING or f.name in entries]
    return kind(**{name: entries[name] for name in names})
