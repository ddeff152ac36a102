"""Reads the constants of a manifest of format 1 or 2, and holds it to the wiring."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, TypeVar

from torch import Tensor

from hwsim_golden.blocks import matrix_values
from hwsim_golden.exact import Operand
from hwsim_golden.scalar import ROUNDINGS, Format
from hwsim_golden.search import Generation
from hwsim_golden.wiring import Architecture, Inputs, Wiring

FORMAT = 2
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
    "first": ((), ()),
    "rotary": (("table", *_REQUANTIZE), ()),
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
    "block_range": ((), ("block",)),
}
# The constant that an operation may lack, for which its function has the page's default.
_OPTIONAL = {"scores": "group", "context": "group", "token_range": "step_bits"}


class CheckpointError(ValueError):
    """The checkpoint is not one that docs/numerics.md describes."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`constants` maps each operation's name to the keyword arguments of its function."""

    architecture: Architecture
    generation: Generation
    logit_fraction_bits: int
    constants: Mapping[str, Mapping[str, Any]]
    kinds: Mapping[str, str]
    separators: Mapping[str, int]  # by the name of the gather


def read_checkpoint(manifest: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Checkpoint:
    if not isinstance(manifest, Mapping):
        raise CheckpointError("the manifest is not a JSON object")
    if _deeper_than(MAX_DEPTH, manifest):
        raise CheckpointError(f"the manifest is nested too deeply: more than {MAX_DEPTH} levels")
    if manifest.get("format") not in range(1, FORMAT + 1):
        raise CheckpointError(
            f"the checkpoint has format {manifest.get('format')!r}, but this golden model reads "
            f"only formats 1 to {FORMAT}: use the release of hwsim that wrote it"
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
    for entry_point in ("encode", "decode_step", "classify"):
        for operation in manifest.get(entry_point) or ():
            if operation["name"] in operations:
                raise ValueError(f"two operations are named {operation['name']}")
            operations[operation["name"]] = operation
    architecture = _architecture(manifest["architecture"])
    generation = _generation(architecture.task, manifest["generation"])
    kinds = {name: operation["op"] for name, operation in operations.items()}
    _check_wiring(architecture, operations, kinds)

    constants, separators = {}, {}
    for name, operation in operations.items():
        try:
            constants[name] = {**_constants(operation, tensors), "rounding": rounding}
            if name.endswith(".segment"):
                separators[name] = _integer(operation["separator"], "separator")
        except KeyError as error:
            raise ValueError(f"{name} lacks {error}") from error
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from error
    return Checkpoint(architecture, generation, fraction_bits, constants, kinds, separators)


def _generation(task: str, entries: Mapping[str, Any]) -> Generation:
    """Only the keys that the page gives to this task are read."""
    max_length = _integer(entries["max_length"], "max_length")
    if task == "translation":
        _integer(entries["start"], "start")
        _integer(entries["end"], "end")
        return _record(Generation, {**entries, "more_ends": ()})
    for key in ("start", "forced_first"):
        if entries.get(key) is not None:
            raise ValueError(f"{key} must be null if the task is {task}, not {entries[key]!r}")
    if task == "classification":
        return Generation(None, None, (), None, max_length)
    end = None if entries["end"] is None else _integer(entries["end"], "end")
    banned = [_integer(token, "a banned token") for token in entries["banned"]]
    ends = [_integer(token, "each of more_ends") for token in entries.get("more_ends") or ()]
    return Generation(None, end, banned, None, max_length, more_ends=ends)


def _architecture(entries: Mapping[str, Any]) -> Architecture:
    if any(feature in entries for feature in _IMPLIED):
        return _record(Architecture, entries)
    family = entries["family"]
    if family not in _FAMILIES:
        raise ValueError(f"an architecture of the family {family!r} needs {', '.join(_IMPLIED)}")
    implied = dict(zip(_IMPLIED, _FAMILIES[family], strict=True))
    return _record(Architecture, {**entries, **implied})


def _check_wiring(
    architecture: Architecture,
    operations: Mapping[str, Mapping[str, Any]],
    kinds: Mapping[str, str],
) -> None:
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
                raise ValueError(f"{name} reads {source}, whose scales only a linear can apply")
            if kind in ("append", "first") and operations[name]["out"] != operations[source]["out"]:
                raise ValueError(f"{name} must have the format of {source}")
        if kind == "context" and not inputs[0].endswith(".softmax"):
            raise ValueError(f"{inputs[0]} would lose the softmax's row scale")
        if name.endswith(".self.softmax") and architecture.positions == "relative_bias":
            if operations[name].get("position_bias") is None:
                raise ValueError(f"{name} has no position_bias, but the wiring needs one")
        elif kind == "softmax" and operations[name].get("position_bias") is not None:
            raise ValueError(f"{name} has a position_bias, but the wiring has none")
        if name == "pooler.act" and operations[name].get("height") is None:
            raise ValueError(f"{name} has no height, but the wiring needs a tanh")
        unused.discard(name)
        return name

    wiring, inputs = Wiring(architecture, kinds, visit), Inputs("tokens", "positions", "segments")
    if architecture.task == "classification":
        logits = wiring.classify(inputs)
    else:
        memory = wiring.encode(inputs) if architecture.task == "translation" else []
        logits = wiring.logits(wiring.decoder(inputs, memory))
    if unused:
        raise ValueError(f"the wiring does not use {', '.join(sorted(unused))}")
    out = _record(Format, operations[logits]["out"])
    if (out.bits, out.signed) != (32, True):
        raise ValueError(f"logits are signed and have 32 bits, not {out}")


def _constants(operation: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    kind = operation["op"]
    arrays, others = _CONSTANTS[kind]
    constants: dict[str, Any] = {}
    for key in (*others, "out"):
        is_format = key == "out" or key.endswith("_format")
        constants[key] = _record(Format, operation[key]) if is_format else operation[key]
    for key in arrays:
        if key != "position_bias" or operation[key] is not None:
            constants[key] = _array(operation, key, tensors)
    if (optional := _OPTIONAL.get(kind)) and optional in operation:
        constants[optional] = _integer(operation[optional], optional)
    if kind == "activation" and operation.get("height") is not None:
        constants["height"] = _integer(operation["height"], "height")
    if kind == "linear":
        # Expanded once, here, so that a step costs only its products.
        blocks = _blocks(operation, tensors)
        values = matrix_values(constants["weight"], constants["weight_format"], **blocks)
        constants["weight"] = Operand.of(values)
    if kind == "gather" and (blocks := _blocks(operation, tensors)):
        # Only a check: a gather expands the few rows that it reads.
        matrix_values(constants["table"], constants["table_format"], **blocks)
        constants |= blocks
    return constants


def _blocks(operation: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    if operation.get("block_scales") is None:
        return {}
    return {
        "block_scales": _array(operation, "block_scales", tensors),
        "block": _integer(operation["block"], "block"),
        "block_scaling": operation["block_scaling"],
    }


def _array(operation: Mapping[str, Any], key: str, tensors: Mapping[str, Tensor]) -> Tensor:
    name = operation[key]
    if name not in tensors or tensors[name].is_floating_point():
        raise ValueError(f"its {key}, {name!r}, is not an integer tensor of the checkpoint")
    return tensors[name]


def _integer(value: object, what: str) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError(f"{what} must be an integer, not {value!r}")
    return value


def _record(kind: type[Record], entries: Mapping[str, Any]) -> Record:
    """Keys that `kind` does not have are ignored, and those with a default may be absent."""
    names = [f.name for f in fields(kind) if f.default is MISSING or f.name in entries]
    return kind(**{name: entries[name] for name in names})
