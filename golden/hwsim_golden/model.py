"""A whole translation model: the checkpoint's constants run through the wiring."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from types import MappingProxyType
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from hwsim_golden import products, rowwise, search
from hwsim_golden.checkpoint import CheckpointError, read_checkpoint
from hwsim_golden.exact import Integers, integers
from hwsim_golden.scalar import Format, RowScale
from hwsim_golden.wiring import Wiring

Observer = Callable[[Tensor], object]

_IDS = Format(32, signed=False)
# The operations that take each input as codes and a format, and make no row scale.
_PLAIN: dict[str, Callable[..., Tensor]] = {
    "rescale": rowwise.rescale,
    "add": rowwise.add,
    "multiply": rowwise.multiply,
    "norm": rowwise.norm,
    "activation": rowwise.activation,
    "rotate": rowwise.rotate,
    "scores": products.scores,
}


@dataclass(frozen=True, eq=False)
class _Value:
    codes: Tensor
    format: Format
    row_scale: RowScale | None = None


@dataclass(frozen=True, eq=False)
class State:
    """One sentence after `position` decoder tokens. No step changes it, so beams can share it."""

    position: int
    memory: Sequence[tuple[_Value, _Value]]
    caches: Mapping[str, Tensor]


class Model:
    """A checkpoint, checked against the wiring and ready to run."""

    def __init__(self, manifest: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self._checkpoint = read_checkpoint(manifest, tensors)

    def encode(self, source_ids: Integers) -> State:
        """The state in which the decoder reads its first token."""
        return self._encode(source_ids, {})

    def decode_step(self, state: State, tokens: Integers) -> tuple[Tensor, State]:
        """The int32 logits [rows, vocabulary] after one or several tokens, and the next state."""
        return self._decode(state, tokens, {})

    def trace(self, source_ids: Integers, decoder_tokens: Integers) -> dict[str, Tensor]:
        """The codes of every operation, by name. `decoder_tokens` begins with `start`."""
        results = self._results(source_ids, decoder_tokens)
        return {name: value.codes for name, value in results.items()}

    def row_scales(self, source_ids: Integers, decoder_tokens: Integers) -> dict[str, RowScale]:
        """The row scale of every softmax, [heads, rows], and token_range, [rows], by name."""
        results = self._results(source_ids, decoder_tokens)
        return {name: v.row_scale for name, v in results.items() if v.row_scale is not None}

    def greedy(self, source_ids: Integers, *, on_logits: Observer | None = None) -> list[int]:
        """The output tokens, without `start`, and with `end` if it was produced.

        `on_logits` sees each row of logits, in the order in which `logits_sha256` hashes them.
        """
        generation = self._checkpoint.generation
        steps = generation.steps(integers(source_ids).numel())
        return search.greedy(self._stepper(on_logits), self.encode(source_ids), generation, steps)

    def beam_search(
        self, source_ids: Integers, width: int, *, on_logits: Observer | None = None
    ) -> list[int]:
        """As `greedy`, keeping `width` hypotheses."""
        generation = self._checkpoint.generation
        return search.beam_search(
            self._stepper(on_logits),
            self.encode(source_ids),
            generation,
            generation.steps(integers(source_ids).numel()),
            width,
            self._checkpoint.logit_fraction_bits,
        )

    def _stepper(self, on_logits: Observer | None) -> search.Step[State]:
        def step(state: State, token: int) -> tuple[Tensor, State]:
            logits, state = self.decode_step(state, token)
            if on_logits is not None:
                on_logits(logits[0])
            return logits[0], state

        return step

    def _results(self, source_ids: Integers, decoder_tokens: Integers) -> dict[str, _Value]:
        results: dict[str, _Value] = {}
        self._decode(self._encode(source_ids, results), decoder_tokens, results)
        return results

    def _encode(self, source_ids: Integers, results: dict[str, _Value]) -> State:
        memory = self._wiring(results, {}).encode(*self._tokens_and_positions(source_ids, 0))
        return State(0, tuple(memory), MappingProxyType({}))

    def _decode(
        self, state: State, tokens: Integers, results: dict[str, _Value]
    ) -> tuple[Tensor, State]:
        ids, positions = self._tokens_and_positions(tokens, state.position)
        caches = dict(state.caches)
        logits = self._wiring(results, caches).decode(ids, positions, state.memory)
        after = State(state.position + len(ids.codes), state.memory, MappingProxyType(caches))
        return logits.codes.int(), after

    def _tokens_and_positions(self, tokens: Integers, first: int) -> tuple[_Value, _Value]:
        ids = torch.atleast_1d(integers(tokens))
        if ids.dim() != 1 or not len(ids):
            raise ValueError(f"expected one or more tokens of one sentence, not {list(ids.shape)}")
        length, max_length = first + len(ids), self._checkpoint.generation.max_length
        if length > max_length:
            raise ValueError(f"{length} tokens are more than the model's max_length, {max_length}")
        return _Value(ids, _IDS), _Value(torch.arange(first, length), _IDS)

    def _wiring(self, results: dict[str, _Value], caches: dict[str, Tensor]) -> Wiring[_Value]:
        """A wiring that computes, noting each result in `results` and extending `caches`."""

        def apply(name: str, kind: str, *inputs: _Value, **fixed: bool) -> _Value:
            if kind == "append":
                rows = inputs[0].codes
                caches[name] = torch.cat([caches[name], rows]) if name in caches else rows
                results[name] = _Value(caches[name], inputs[0].format)
                return results[name]
            try:
                results[name] = _compute(kind, inputs, {**constants[name], **fixed})
            except (OverflowError, ValueError) as error:
                raise type(error)(f"{name}: {error}") from error
            return results[name]

        constants = self._checkpoint.constants
        return Wiring(self._checkpoint.architecture, constants, apply)


def load(path: str | PathLike[str]) -> Model:
    """The model in a checkpoint file."""
    try:
        with safe_open(path, framework="pt") as file:
            manifest = json.loads((file.metadata() or {})["hwsim"])
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except RecursionError as error:
        raise CheckpointError(f"the manifest of {path} is nested too deeply") from error
    except (SafetensorError, KeyError, ValueError) as error:
        raise CheckpointError(f"{path} is not a safetensors file with an hwsim manifest") from error
    return Model(manifest, tensors)


def _compute(kind: str, inputs: Sequence[_Value], constants: Mapping[str, Any]) -> _Value:
    x, row_scale = inputs[0], None
    if kind == "gather":
        codes = rowwise.gather(x.codes, **constants)
    elif kind == "linear":
        codes = products.linear(x.codes, x.format, row_scale=x.row_scale, **constants)
    elif kind == "softmax":
        codes, row_scale = products.softmax(x.codes, **constants)
    elif kind == "token_range":
        codes, row_scale = rowwise.token_range(x.codes, x.format, **constants)
    elif kind == "context" and x.row_scale is not None:
        v = inputs[1]
        codes = products.context(x.codes, x.row_scale, v.codes, v.format, **constants)
    else:
        operands = [part for value in inputs for part in (value.codes, value.format)]
        codes = _PLAIN[kind](*operands, **constants)
    return _Value(codes, constants["out"], row_scale)
