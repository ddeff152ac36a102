"""A quantized model in one safetensors file, in the format that docs/numerics.md gives."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize

from hwsim.cache import fingerprint
from hwsim.design import Design, Numerics
from hwsim.design.numerics import FAMILY_SETTINGS
from hwsim.errors import InputError
from hwsim.files import output_file, prefix_errors, validated
from hwsim.ir.formats import Format
from hwsim.ir.generation import Generation
from hwsim.ir.graph import DECODE_STEP, ENCODE, KINDS, LOGITS, Array, EntryPoint, Graph, Op
from hwsim.ir.tokenizer import Tokenizer, TokenizerKind
from hwsim.ir.validity import check_graph

FORMAT = 2
_CURE = "copy or quantize it again"

TaskName = Literal["translation", "language_model", "classification"]


@dataclass(frozen=True)
class Architecture:
    """The features from which the layers are wired, as docs/numerics.md defines them."""

    # The kind of Hugging Face model. It decides nothing.
    family: str
    encoder_layers: int
    decoder_layers: int
    feed_forward: Literal["relu", "table", "gated"]
    norm: Literal["layer", "rms"]
    norm_place: Literal["before", "after"]
    positions: Literal["table", "relative_bias", "rotary"]
    embedding_norm: bool
    task: TaskName = "translation"
    segments: bool = False
    pooler: Literal["tanh", "relu"] | None = None


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that is needed to do the model's task."""

    graph: Graph
    architecture: Architecture
    generation: Generation
    numerics: Numerics
    tokenizer: Tokenizer
    origin: dict[str, Any]
    # What the codes of each result stand for. The arithmetic uses neither.
    steps: dict[str, Array] = field(default_factory=dict, repr=False)
    offsets: dict[str, Array] = field(default_factory=dict, repr=False)
    # A classifier's name for each of its logits.
    labels: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Checkpoint {self.origin.get('model')} {self.numerics.name}>"

    def check_numerics(self, asked: Numerics) -> None:
        """Refuse any but its own, in which a family's setting that is not stated is off."""
        own, given = (n.with_defaults(**FAMILY_SETTINGS) for n in (self.numerics, asked))
        for key, fixed in vars(own).items():
            if (other := getattr(given, key)) != fixed:
                has, wants = ("auto" if value is None else value for value in (fixed, other))
                raise InputError(
                    f"the checkpoint was made with {key}={has}, not {wants}: "
                    "drop that setting, or make another checkpoint with hwsim quantize"
                )

    def tokenize(self, lines: Sequence[str]) -> list[list[int]]:
        limit, task = self.generation.max_length, self.architecture.task
        return self.tokenizer.encode_lines(lines, limit, numbered=True, task=task)

    def contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The manifest and the tensors, as the file holds them."""
        manifest, tensors = self._described()
        return manifest | {"sha256": _checksum(manifest, tensors)}, tensors

    def _described(self) -> tuple[dict[str, Any], dict[str, Array]]:
        tensors: dict[str, Array] = {}
        names_by_id: dict[int, str] = {}

        def describe(op: Op) -> dict[str, Any]:
            entry: dict[str, Any] = {"op": op.kind}
            for key, value in vars(op).items():
                if isinstance(value, np.ndarray):
                    entry[key] = names_by_id.setdefault(id(value), f"{op.name}/{key}")
                    tensors[entry[key]] = value
                else:
                    entry[key] = asdict(value) if isinstance(value, Format) else value
            return entry

        entries = self.graph.entry_points.items()
        manifest = {
            "format": FORMAT,
            "architecture": asdict(self.architecture),
            "generation": asdict(self.generation),
            "logit_fraction_bits": self.graph.logit_fraction_bits,
            "numerics": Design(self.numerics).to_dict()["numerics"],
            "entry_points": [
                asdict(_EntryPointRecord(name, e.output, e.one_sequence)) for name, e in entries
            ],
            **{name: [describe(op) for op in entry.ops] for name, entry in entries},
            "tokenizer": asdict(_TokenizerRecord(self.tokenizer.kind, self.tokenizer.prefix)),
            "labels": self.labels,
            "origin": self.origin,
        }
        for name, content in self.tokenizer.files.items():
            tensors[f"tokenizer/{name}"] = np.frombuffer(content, np.uint8)
        tensors.update({f"step/{name}": step for name, step in self.steps.items()})
        tensors.update({f"offset/{name}": offset for name, offset in self.offsets.items()})
        return json.loads(json.dumps(manifest)), tensors

    @cached_property
    def digest(self) -> str:
        """A hash of all that decides the outputs."""
        manifest, tensors = self._described()
        del manifest["origin"]
        return fingerprint(manifest, *(tensors[name] for name in sorted(tensors)))

    def to_bytes(self) -> bytes:
        """The content of its file."""
        manifest, tensors = self.contents()
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        return serialize(contiguous, metadata={"hwsim": json.dumps(manifest)})

    def save(self, path: str | Path) -> None:
        """Write it to a new file, or in place of another checkpoint."""
        with output_file(path, "checkpoint") as draft:
            draft.write_bytes(self.to_bytes())


def load_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint, and check that its arithmetic stays within the specification."""
    if not Path(path).is_file():
        raise InputError(f"there is no checkpoint file at {path}: make one with hwsim quantize")
    try:
        with safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get("hwsim")
            if text is None:
                raise InputError(f"{path} is not an hwsim checkpoint: make one with hwsim quantize")
            manifest = json.loads(text)
            if manifest["format"] not in range(1, FORMAT + 1):
                raise InputError(
                    f"{path} has checkpoint format {manifest['format']}, and this release reads "
                    f"formats 1 to {FORMAT}: upgrade hwsim"
                )
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        with prefix_errors(f"{path} is damaged"):
            checkpoint = _assemble(_migrated(manifest), tensors)
        check_graph(checkpoint.graph)
        if "sha256" in manifest and manifest.pop("sha256") != _checksum(manifest, tensors):
            raise InputError(f"{path} is damaged (its checksum differs): {_CURE}")
    except InputError:
        raise
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is truncated or is not a checkpoint ({error}): {_CURE}"
        ) from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error!r}): {_CURE}") from error
    return checkpoint


def as_checkpoint(source: Checkpoint | str | Path) -> Checkpoint:
    """A checkpoint as it is, or the one in a file."""
    return source if isinstance(source, Checkpoint) else load_checkpoint(source)


def _checksum(manifest: dict[str, Any], tensors: dict[str, Array]) -> str:
    """Stored in files, so it can never change. docs/numerics.md defines it."""
    arrays = {name: np.ascontiguousarray(tensors[name]) for name in sorted(tensors)}
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    checksum = hashlib.sha256(json.dumps([manifest, layout], sort_keys=True).encode())
    for array in arrays.values():
        checksum.update(array.data)
    return checksum.hexdigest()


def _migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """With the keys that release 0.1.0 did not write. Its family and wiring implied them."""
    if "entry_points" in manifest:
        return manifest
    family = manifest["architecture"]["family"]
    post_norm = {"norm": "layer", "norm_place": "after", "positions": "table"}
    pre_norm = {"norm": "rms", "norm_place": "before", "positions": "relative_bias"}
    features = {"t5": pre_norm, "marian": post_norm, "bart": post_norm}[family]
    encoded = {op["name"] for op in manifest[ENCODE]}
    biased = {"has_bias": family != "t5"}
    return manifest | {
        "architecture": manifest["architecture"] | features | {"embedding_norm": family == "bart"},
        "entry_points": [
            {"name": ENCODE, "output": "encoder.final", "one_sequence": True},
            {"name": DECODE_STEP, "output": LOGITS, "one_sequence": False},
        ],
        # An operation that has no such field ignores it.
        ENCODE: [op | biased for op in manifest[ENCODE]],
        DECODE_STEP: [
            op | biased | {"cross": op["inputs"][-1] in encoded} for op in manifest[DECODE_STEP]
        ],
    }


@dataclass(frozen=True)
class _EntryPointRecord:
    name: str
    output: str
    one_sequence: bool


@dataclass(frozen=True)
class _TokenizerRecord:
    kind: TokenizerKind
    prefix: str


@dataclass(frozen=True)
class _Manifest:
    """Each entry point's operations stand beside these keys, under its name."""

    architecture: Architecture
    generation: Generation
    logit_fraction_bits: int
    numerics: dict[str, Any]
    entry_points: list[_EntryPointRecord]
    tokenizer: _TokenizerRecord
    origin: dict[str, Any]
    labels: tuple[str, ...] = ()


@cache
def _op_record(op_class: type[Op]) -> type:
    """The fields of an operation as a manifest has them, with a tensor's name for each array."""
    as_stored: dict[Any, Any] = {Array: str, Array | None: str | None}
    stored = [
        (each.name, as_stored.get(each.type, each.type), field(default=each.default))
        for each in fields(op_class)
    ]
    return make_dataclass(op_class.kind, stored, kw_only=True)


def _assemble(content: dict[str, Any], tensors: dict[str, Array]) -> Checkpoint:
    def build(entry: dict[str, Any]) -> Op:
        op_class: Any = KINDS[entry["op"]]
        with prefix_errors(entry["name"]):
            values = dict(vars(validated(_op_record(op_class), entry, missing=_CURE)))
        for each in fields(op_class):
            if each.type in (Array, Array | None) and values[each.name] is not None:
                values[each.name] = tensors[values[each.name]]
        return op_class(**values)

    def under(folder: str) -> dict[str, Array]:
        return {n.removeprefix(folder): t for n, t in tensors.items() if n.startswith(folder)}

    manifest = validated(_Manifest, content, missing=_CURE)
    numerics = Design.from_dict({"numerics": manifest.numerics}).numerics
    entry_points = {
        e.name: EntryPoint(tuple(map(build, content[e.name])), e.output, e.one_sequence)
        for e in manifest.entry_points
    }
    files = {name: tensor.tobytes() for name, tensor in under("tokenizer/").items()}
    return Checkpoint(
        graph=Graph(entry_points, numerics.rounding, manifest.logit_fraction_bits),
        architecture=manifest.architecture,
        generation=manifest.generation,
        numerics=numerics,
        tokenizer=Tokenizer(manifest.tokenizer.kind, manifest.tokenizer.prefix, files),
        origin=manifest.origin,
        steps=under("step/"),
        offsets=under("offset/"),
        labels=manifest.labels,
    )
