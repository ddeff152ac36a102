"""The float32 baseline, under the integer model's search rules.

`Decoder` translates, with Hugging Face's result. All else is run by Hugging Face's own model.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hwsim import parallel, progress
from hwsim.cache import cached_file, cached_json, fingerprint
from hwsim.errors import InputError
from hwsim.ir.generation import BeamSearch, Candidate, candidate_count
from hwsim.ir.graph import LOGITS, SEGMENTS, Array
from hwsim.memory import release_memory
from hwsim.models.decoder import Decoder, PackedForward, packed_forward
from hwsim.models.forward import Example, Forward, Rows
from hwsim.models.loading import Model
from hwsim.models.network import Gather, Linear
from hwsim.models.packed import OneDnnProducts, PackedLinear

_TOKENS_PER_BATCH = 6144
_ROWS_PER_BATCH = 128
# Hugging Face's classifier also multiplies its padding, and small batches have little.
_SEQUENCES_PER_BATCH = 16
# Two sets of float32 logits differ by about a millionth of their size.
_MOST_DISAGREEMENT = 1e-3

# Takes batches of sources, and returns the outputs of each, as a cluster does.
RemoteDecoder = Callable[[list[list[list[int]]]], list[list[list[int]]]]


class Decoding(NamedTuple):
    """A translation's tokens, and for each, the input of the last layer that chose it."""

    tokens: list[int]
    states: Array


def decode_float(
    model: Model, sources: list[list[int]], beam: int = 1, remote: RemoteDecoder | None = None
) -> list[list[int]]:
    """The output tokens for each source, cached by content. An empty source has none."""

    def decode() -> list[list[int]]:
        if not remote:
            return [each.tokens for each in _decode(model, sources, beam, keep_states=False)]
        batches = _batches(sources, beam)
        decoded = remote([[sources[i] for i in batch] for batch in batches])
        outputs = dict(zip(chain(*batches), chain(*decoded), strict=True))
        return [outputs.get(i, []) for i in range(len(sources))]

    return list(cached_json("float", fingerprint(model.digest, sources, beam), decode))


def float_examples(model: Model, sentences: Sequence[str]) -> list[Example]:
    """Each sentence with the float model's own translation as the decoder's input."""
    sources = [source for source in model.tokenize(sentences) if source]
    outputs = decode_float(model, sources)
    pairs = zip(sources, outputs, strict=True)
    return [(source, model.generation.decoder_input(source, output)) for source, output in pairs]


def decode_with_states(model: Model, sources: list[list[int]]) -> list[Decoding]:
    """Greedy translations, with the states from which KL gets their logits. Both are cached."""

    def write(path: Path) -> None:
        decodings = _decode(model, sources, beam=1, keep_states=True)
        if pairs := [pair for pair in zip(sources, decodings, strict=True) if pair[0]]:
            _check_against_hugging_face(model, *min(pairs, key=lambda pair: len(pair[0])))
        with path.open("wb") as file:
            np.savez(file, *(np.asarray(part) for part in chain(*decodings)))

    with np.load(cached_file("float", fingerprint(model.digest, sources), ".npz", write)) as file:
        arrays = list(file.values())
    pairs = zip(arrays[::2], arrays[1::2], strict=True)
    return [Decoding(tokens.tolist(), states) for tokens, states in pairs]


@torch.no_grad()
def forced_states(model: Model, examples: Sequence[Example]) -> list[Array]:
    """The last layer's input for each example, with a row for each token of the decoder."""
    (last,) = model.network.nodes[LOGITS].inputs
    states = next(x for node, x in Forward(model.network).results(examples) if node.name == last)
    return [rows.numpy() for rows in states.split([len(example[-1]) for example in examples])]


def last_layer(model: Model) -> PackedLinear:
    """What turns states into logits."""
    node = model.network.node(LOGITS, Linear)
    return PackedLinear(node.weight, node.bias if node.has_bias else None)


@torch.inference_mode()
def float_logits(model: Model, source: Sequence[int], decoder_tokens: Sequence[int]) -> Tensor:
    """The logits after each decoder token. A language model's `source` is empty."""
    ids = {"input_ids": torch.tensor([decoder_tokens])}
    if model.task == "translation":
        ids = {"input_ids": torch.tensor([source]), "decoder_input_ids": ids["input_ids"]}
    logits: Tensor = model.module(**ids, use_cache=False).logits[0]
    return logits


@torch.inference_mode()
def float_class_logits(model: Model, sequences: Sequence[Sequence[int]]) -> Tensor:
    """`[sequences, labels]`. An empty sequence is not run, and its logits are 0."""
    logits = torch.zeros(len(sequences), len(model.labels))
    tables = [node for node in model.network.of_kind(Gather) if node.inputs == (SEGMENTS,)]
    with OneDnnProducts():
        for batch in _batches(sequences, 1, _SEQUENCES_PER_BATCH):
            rows = Rows([sequences[i] for i in batch], "cpu")
            inputs = {"input_ids": rows.padded(rows.tokens), "attention_mask": rows.present}
            if tables:
                inputs["token_type_ids"] = rows.padded(rows.indices(tables[0]))
            logits[batch] = model.module(**inputs).logits
    return logits


def _batches(
    sources: Sequence[Sequence[int]], beam: int, rows: int = _ROWS_PER_BATCH
) -> list[list[int]]:
    """Indices of sources of like length. No last batch is left with only a few rows."""
    ordered = sorted((i for i, s in enumerate(sources) if s), key=lambda i: len(sources[i]))
    fewest_batches = math.ceil(len(ordered) / max(rows // beam, 1))
    most = math.ceil(len(ordered) / max(fewest_batches, 1))
    batches: list[list[int]] = [[]]
    for i in ordered:
        count = len(batches[-1]) + 1
        if batches[-1] and (count > most or count * beam * len(sources[i]) > _TOKENS_PER_BATCH):
            batches.append([])
        batches[-1].append(i)
    return [batch for batch in batches if batch]


def _decode(model: Model, sources: list[list[int]], beam: int, keep_states: bool) -> list[Decoding]:
    """Each batch is a job. The longest go first, so that the cores finish together."""
    found = [Decoding([], np.empty(0)) for _ in sources]
    if not (batches := _batches(sources, beam)[::-1]):
        return found
    with parallel.cores(), progress.bar("float32", sum(map(len, batches)), "sentence") as bar:

        def decode(forward: PackedForward, batch: list[int]) -> None:
            some = [sources[i] for i in batch]
            searches = [BeamSearch(model.generation, source, beam) for source in some]
            states = _run(Decoder(forward, some, beam), searches, keep_states)
            for i, search in zip(batch, searches, strict=True):
                found[i] = Decoding(search.best(), np.array(states[search]))
            bar.update(len(batch))

        list(parallel.map(partial(decode, packed_forward(model.network)), batches))
    release_memory()
    return found


def _run(
    decoder: Decoder, searches: list[BeamSearch], keep_states: bool
) -> dict[BeamSearch, list[Array]]:
    """Step the searches to their ends. Returns any states of each one's first hypothesis."""
    kept: dict[BeamSearch, list[Array]] = defaultdict(list)
    while searches:
        states, logits = decoder.step([h.tokens[-1] for search in searches for h in search.live])
        candidates = _candidates(logits, searches[0])
        start, parents = 0, []
        for search in searches:
            if keep_states:
                kept[search].append(states.numpy()[start])
            end = start + len(search.live)
            search.advance(candidates[start:end])
            parents += [start + hypothesis.parent for hypothesis in search.live]
            start = end
        if searches := [search for search in searches if search.live]:
            decoder.keep(parents)
    return kept


def _candidates(logits: Tensor, search: BeamSearch) -> list[list[Candidate]]:
    """Each row's best allowed tokens. All the searches are at the same step as this one."""
    if search.forced is not None:
        return [[(search.forced, 0)]] * len(logits)
    logits[:, list(search.generation.banned)] = -torch.inf
    if search.beam == 1:
        return [[(token, 0)] for token in logits.numpy().argmax(-1).tolist()]
    allowed = logits.shape[1] - len(search.generation.banned)
    scores, tokens = logits.log_softmax(-1).topk(min(candidate_count(search.beam), allowed))
    rows = zip(tokens.tolist(), scores.tolist(), strict=True)
    return [list(zip(*row, strict=True)) for row in rows]


def _check_against_hugging_face(model: Model, source: list[int], decoding: Decoding) -> None:
    """The integer model is made from the same network, so no score would show a misreading."""
    last = model.network.node(LOGITS, Linear)
    ours = functional.linear(torch.from_numpy(decoding.states), last.weight, last.bias)
    theirs = float_logits(model, source, model.generation.decoder_input(source, decoding.tokens))
    if (ours - theirs).norm() > _MOST_DISAGREEMENT * theirs.norm():
        raise InputError(
            f"hwsim's float32 logits for {model.name} are not Hugging Face's: its config may have "
            "an option that hwsim does not know, so please report it"
        )
