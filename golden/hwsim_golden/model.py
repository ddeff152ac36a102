"""A whole model: the checkpoint's constants run through the wiring."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from types import MappingProxyType
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from hwsim_golden import blocks, products, rowwise, search
from hwsim_golden.checkpoint import CheckpointError, read_checkpoint
from hwsim_golden.exact import Integers, integers
from hwsim_golden.scalar import Format, RowScale
from hwsim_golden.wiring import Inputs, Wiring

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
    exponents: Tensor | None = None
    exponent_block: int | None = None


@dataclass(frozen=True, eq=False)
class State:
    """One sequence after `position` decoder tokens. No step changes it, so beams can share it."""

    position: int
    memory: Sequence[tuple[_Value, _Value]]
    caches: Mapping[str, Tensor]
    segment: int = 0  # of the next token


_Results = dict[str, _Value]
_EMPTY = State(0, (), MappingProxyType({}))


class Model:
    """A checkpoint, checked against the wiring and ready to run."""

    def __init__(self, manifest: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self._checkpoint = read_checkpoint(manifest, tensors)

    @property
    def task(self) -> str:
        """`translation`, `language_model` or `classification`."""
        return self._checkpoint.architecture.task

    def encode(self, source_ids: Integers) -> State:
        """The state in which a translation model's decoder reads its first token."""
        self._require("encode", "translation")
        return self._encode(source_ids)

    def start(self) -> State:
        """The state in which a language model reads its first token."""
        self._require("start", "language_model")
        return _EMPTY

    def decode_step(self, state: State, tokens: Integers) -> tuple[Tensor, State]:
        """The int32 logits [rows, vocabulary] after one or several tokens, and the next state."""
        self._require("decode_step", "translation", "language_model")
        x, state = self._read(state, tokens)
        return self._wiring().logits(x).codes.int(), state

    def classify(self, tokens: Integers) -> Tensor:
        """The int32 logits [1, labels] of one text or pair."""
        self._require("classify", "classification")
        return self._wiring().classify(self._inputs("encoder", tokens)[0]).codes.int()

    def trace(
        self, source_ids: Integers, decoder_tokens: Integers | None = None
    ) -> dict[str, Tensor]:
        """The codes of every operation, by name.

        Only a translation model takes `decoder_tokens`, which begin with `start`.
        """
        results = self._results(source_ids, decoder_tokens)
        return {name: value.codes for name, value in results.items()}

    def row_scales(
        self, source_ids: Integers, decoder_tokens: Integers | None = None
    ) -> dict[str, RowScale]:
        """The row scale of every softmax, [heads, rows], and token_range, [rows], by name."""
        results = self._results(source_ids, decoder_tokens)
        return {name: v.row_scale for name, v in results.items() if v.row_scale is not None}

    def exponents(
        self, source_ids: Integers, decoder_tokens: Integers | None = None
    ) -> dict[str, Tensor]:
        """The exponents of every block_range, [rows, blocks], by name."""
        results = self._results(source_ids, decoder_tokens)
        return {name: v.exponents for name, v in results.items() if v.exponents is not None}

    def continue_prompt(
        self, prompt: Integers, max_new_tokens: int, *, on_logits: Observer | None = None
    ) -> list[int]:
        """The new tokens, with any that ended the text. `on_logits` is as in `greedy`."""
        self._require("continue_prompt", "language_model")
        if max_new_tokens < 0:
            raise ValueError(f"max_new_tokens cannot be negative, but is {max_new_tokens}")
        ids = self._inputs("decoder", prompt)[0].tokens.codes
        # No step takes the logits within the prompt, and they are the largest tensor of a run.
        state = self._read(_EMPTY, ids[:-1])[1] if len(ids) > 1 else _EMPTY
        generation = replace(self._checkpoint.generation, start=int(ids[-1]))
        steps = min(max_new_tokens, generation.max_length - len(ids) + 1)
        return search.greedy(self._stepper(on_logits), state, generation, steps)

    def greedy(self, source_ids: Integers, *, on_logits: Observer | None = None) -> list[int]:
        """The output tokens, without `start`, and with `end` if it was produced.

        `on_logits` sees each row of logits, in the order in which `logits_sha256` hashes them.
        """
        self._require("greedy", "translation")
        generation = self._checkpoint.generation
        steps = generation.steps(integers(source_ids).numel())
        return search.greedy(self._stepper(on_logits), self.encode(source_ids), generation, steps)

    def beam_search(
        self, source_ids: Integers, width: int, *, on_logits: Observer | None = None
    ) -> list[int]:
        """As `greedy`, keeping `width` hypotheses."""
        self._require("beam_search", "translation")
        generation = self._checkpoint.generation
        return search.beam_search(
            self._stepper(on_logits),
            self.encode(source_ids),
            generation,
            generation.steps(integers(source_ids).numel()),
            width,
            self._checkpoint.logit_fraction_bits,
        )

    def _require(self, method: str, *tasks: str) -> None:
        if self.task not in tasks:
            raise ValueError(
                f"{method} is for the task {' or '.join(tasks)}, but this model's is {self.task}"
            )

    def _stepper(self, on_logits: Observer | None) -> search.Step[State]:
        def step(state: State, token: int) -> tuple[Tensor, State]:
            logits, state = self.decode_step(state, token)
            if on_logits is not None:
                on_logits(logits[0])
            return logits[0], state

        return step

    def _results(self, tokens: Integers, decoder_tokens: Integers | None) -> _Results:
        results: _Results = {}
        wiring = self._wiring(results)
        if decoder_tokens is not None:
            self._require("decoder_tokens", "translation")
            wiring.logits(self._read(self._encode(tokens, results), decoder_tokens, results)[0])
        elif self.task == "language_model":
            wiring.logits(self._read(_EMPTY, tokens, results)[0])
        elif self.task == "classification":
            wiring.classify(self._inputs("encoder", tokens)[0])
        else:
            raise ValueError("a translation model needs decoder_tokens as well as a source")
        return results

    def _encode(self, source_ids: Integers, results: _Results | None = None) -> State:
        memory = self._wiring(results).encode(self._inputs("encoder", source_ids)[0])
        return replace(_EMPTY, memory=tuple(memory))

    def _read(
        self, state: State, tokens: Integers, results: _Results | None = None
    ) -> tuple[_Value, State]:
        """x after the decoder's last layer, and the next state."""
        inputs, segment = self._inputs("decoder", tokens, state)
        caches = dict(state.caches)
        x = self._wiring(results, caches).decoder(inputs, state.memory)
        position = state.position + len(x.codes)
        return x, State(position, state.memory, MappingProxyType(caches), segment)

    def _inputs(
        self, side: str, tokens: Integers, state: State = _EMPTY
    ) -> tuple[Inputs[_Value], int]:
        """The inputs for tokens that follow `state`, and the segment of the token after them."""
        ids = torch.atleast_1d(integers(tokens))
        if ids.dim() != 1 or not len(ids):
            raise ValueError(f"expected one or more tokens of one sequence, not {list(ids.shape)}")
        length, max_length = state.position + len(ids), self._checkpoint.generation.max_length
        if length > max_length:
            raise ValueError(f"{length} tokens are more than the model's max_length, {max_length}")
        separator, segments = self._checkpoint.separators.get(f"{side}.segment"), [state.segment]
        for token in ids.tolist():
            segments.append(1 if token == separator else segments[-1])
        rows = (ids, torch.arange(state.position, length), integers(segments[:-1]))
        return Inputs(*(_Value(row, _IDS) for row in rows)), segments[-1]

    def _wiring(
        self, results: _Results | None = None, caches: dict[str, Tensor] | None = None
    ) -> Wiring[_Value]:
        """A wiring that computes and extends `caches`. Only `results` keeps what it computed."""
        checkpoint, cached = self._checkpoint, {} if caches is None else caches

        def apply(name: str, kind: str, *inputs: _Value, **fixed: bool) -> _Value:
            if kind == "append":
                rows = inputs[0].codes
                cached[name] = torch.cat([cached[name], rows]) if name in cached else rows
                result = _Value(cached[name], inputs[0].format)
            else:
                try:
                    result = _compute(kind, inputs, {**checkpoint.constants[name], **fixed})
                except (OverflowError, ValueError) as error:
                    raise type(error)(f"{name}: {error}") from error
            if results is not None:
                results[name] = result
            return result

        return Wiring(checkpoint.architecture, checkpoint.kinds, apply)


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
        codes = products.linear(
            x.codes,
            x.format,
            row_scale=x.row_scale,
            exponents=x.exponents,
            exponent_block=x.exponent_block,
            **constants,
        )
    elif kind == "first":
        codes = rowwise.first(x.codes)
    elif kind == "rotary":
        codes = rowwise.rotary(x.codes, x.format, inputs[1].codes, **constants)
    elif kind == "block_range":
        codes, exponents = blocks.block_range(x.codes, x.format, **constants)
        return _Value(codes, constants["out"], None, exponents, constants["block"])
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
