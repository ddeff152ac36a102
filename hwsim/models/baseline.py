"""The float32 baseline: Hugging Face's own model, under the integer model's search rules."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hwsim import progress
from hwsim.cache import cached_json, fingerprint
from hwsim.ir.generation import BeamSearch, Candidate, candidate_count
from hwsim.ir.graph import SEGMENTS
from hwsim.models.forward import Example, Rows
from hwsim.models.loading import Model
from hwsim.models.network import Gather

_TOKENS_PER_BATCH = 4096
_ROWS_PER_BATCH = 128

# Takes batches of sources, and returns the outputs of each, as a cluster does.
RemoteDecoder = Callable[[list[list[list[int]]]], list[list[list[int]]]]


def decode_float(
    model: Model, sources: list[list[int]], beam: int = 1, remote: RemoteDecoder | None = None
) -> list[list[int]]:
    """The output tokens for each source, cached by content. An empty source has none."""

    def here(batches: list[list[list[int]]]) -> list[list[list[int]]]:
        outputs = []
        with progress.bar("float32", sum(map(len, batches)), "sentence") as bar:
            for batch in batches:
                searches = [BeamSearch(model.generation, source, beam) for source in batch]
                _run(model, batch, searches)
                outputs.append([search.best() for search in searches])
                bar.update(len(batch))
        return outputs

    def decode() -> list[list[int]]:
        batches = _batches(sources, beam)
        decoded = (remote or here)([[sources[i] for i in batch] for batch in batches])
        outputs = dict(zip(chain(*batches), chain(*decoded), strict=True))
        return [outputs.get(i, []) for i in range(len(sources))]

    return list(cached_json("float", fingerprint(model.digest, sources, beam), decode))


def float_examples(model: Model, sentences: Sequence[str]) -> list[Example]:
    """Each sentence with the float model's own translation as the decoder's input."""
    sources = [source for source in model.tokenize(sentences) if source]
    outputs = decode_float(model, sources)
    pairs = zip(sources, outputs, strict=True)
    return [(source, model.generation.decoder_input(source, output)) for source, output in pairs]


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
    with progress.bar("float32", sum(map(bool, sequences)), "example") as bar:
        for batch in _batches(sequences, beam=1):
            rows = Rows([sequences[i] for i in batch], "cpu")
            inputs = {"input_ids": rows.padded(rows.tokens), "attention_mask": rows.present}
            if tables:
                inputs["token_type_ids"] = rows.padded(rows.indices(tables[0]))
            logits[batch] = model.module(**inputs).logits
            bar.update(len(batch))
    return logits


def _batches(sources: Sequence[Sequence[int]], beam: int) -> list[list[int]]:
    """Indices of sources of like length."""
    batches: list[list[int]] = [[]]
    for i in sorted((i for i, s in enumerate(sources) if s), key=lambda i: len(sources[i])):
        rows = (len(batches[-1]) + 1) * beam
        if batches[-1] and (rows > _ROWS_PER_BATCH or rows * len(sources[i]) > _TOKENS_PER_BATCH):
            batches.append([])
        batches[-1].append(i)
    return [batch for batch in batches if batch]


@torch.inference_mode()
def _run(model: Model, sources: list[list[int]], searches: list[BeamSearch]) -> None:
    """Step the searches to their ends, dropping finished ones from the batch."""
    ids = pad_sequence([torch.tensor(source) for source in sources], batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(source) for source in sources])[:, None]
    memory = model.module.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
    width = searches[0].beam
    tokens = torch.tensor([search.live[0].tokens for search in searches])
    rows = list(range(len(sources)))  # The batch row of each live hypothesis.
    cache: Any = None
    while searches:
        step = model.module(
            encoder_outputs=(memory,),
            attention_mask=mask,
            decoder_input_ids=tokens,
            cache=cache,
            use_cache=True,
        )
        candidates = _candidates(step.logits[:, 0], searches[0])
        cache, remaining, rows = step.cache, iter(rows), []
        for search in searches:
            own = [next(remaining) for _ in search.live]
            search.advance([candidates[row] for row in own])
            rows += [own[hypothesis.parent] for hypothesis in search.live]
        searches = [search for search in searches if search.live]
        # Copying the cache costs more than a step, so greedy search lets some dead rows ride along.
        if rows and (width > 1 or len(rows) < 0.8 * len(tokens)):
            kept, rows = torch.tensor(rows), list(range(len(rows)))
            cache.reorder_cache(kept)
            memory, mask, tokens = memory[kept], mask[kept], tokens[kept]
        latest = [hypothesis.tokens[-1] for search in searches for hypothesis in search.live]
        tokens[rows, 0] = torch.tensor(latest, dtype=torch.long)


def _candidates(logits: Tensor, search: BeamSearch) -> list[list[Candidate]]:
    """Each row's best allowed tokens. All the searches are at the same step as this one."""
    if search.forced is not None:
        return [[(search.forced, 0)]] * len(logits)
    logits[:, list(search.generation.banned)] = -torch.inf
    if search.beam == 1:
        return [[(token, 0)] for token in logits.argmax(-1).tolist()]
    allowed = logits.shape[1] - len(search.generation.banned)
    scores, tokens = logits.log_softmax(-1).topk(min(candidate_count(search.beam), allowed))
    rows = zip(tokens.tolist(), scores.tolist(), strict=True)
    return [list(zip(*row, strict=True)) for row in rows]
