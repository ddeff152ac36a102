"""The float32 baseline: Hugging Face's own model, under the integer model's search rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hwsim import progress
from hwsim.cache import cached_json, fingerprint
from hwsim.errors import InputError
from hwsim.files.corpus import check_lines
from hwsim.models.forward import Example
from hwsim.models.loading import Model
from hwsim.models.network import Gather

_TOKENS_PER_BATCH = 4096
_ROWS_PER_BATCH = 128

# Takes batches of sources, and returns the outputs of each, as a cluster does.
RemoteDecoder = Callable[[list[list[list[int]]]], list[list[list[int]]]]


@dataclass(frozen=True)
class FloatTranslation:
    translations: list[str]
    source_lengths: list[int]
    output_lengths: list[int]
    capped: int


def translate_float(
    model: Model, sentences: Sequence[str], beam: int = 1, remote: RemoteDecoder | None = None
) -> FloatTranslation:
    """Translate each sentence. A blank one gives a blank one, and lengths of 0."""
    sources = tokenize(model, sentences)
    outputs = decode_float(model, sources, beam, remote)
    return FloatTranslation(
        translations=model.tokenizer.decode(outputs),
        source_lengths=[len(source) for source in sources],
        output_lengths=[len(output) for output in outputs],
        capped=sum(output[-1] != model.generation.end for output in outputs if output),
    )


def tokenize(model: Model, sentences: Sequence[str]) -> list[list[int]]:
    """Each sentence's tokens, and none for a blank one. Refuses one that the model cannot take."""
    check_lines(sentences, "the sentences")
    vocabulary = len(model.network.node("encoder.embed", Gather).table)
    sources = []
    for sentence in sentences:
        source = model.tokenizer.encode([sentence])[0] if sentence.strip() else []
        if len(source) > model.generation.max_length:
            raise InputError(
                f"the line that starts {sentence[:40]!r} has {len(source)} tokens, and the limit "
                f"is {model.generation.max_length}: put one sentence on each line"
            )
        if max(source, default=0) >= vocabulary:
            raise InputError(
                f"the line that starts {sentence[:40]!r} has token {max(source)}, and the model "
                f"has only {vocabulary}: use the tokenizer that it was trained with"
            )
        sources.append(source)
    return sources


def decode_float(
    model: Model, sources: list[list[int]], beam: int = 1, remote: RemoteDecoder | None = None
) -> list[list[int]]:
    """The output tokens for each source, cached by content."""

    def here(batches: list[list[list[int]]]) -> list[list[list[int]]]:
        outputs = []
        with progress.bar("float32", sum(map(len, batches)), "sentence") as bar:
            for batch in batches:
                searches = [_Search(model, len(source), beam) for source in batch]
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
    sources = [source for source in tokenize(model, sentences) if source]
    outputs = decode_float(model, sources)
    start = model.generation.start
    return [
        (source, [start, *output[:-1]]) for source, output in zip(sources, outputs, strict=True)
    ]


@torch.inference_mode()
def float_logits(model: Model, source: Sequence[int], decoder_tokens: Sequence[int]) -> Tensor:
    """The logits after each decoder token, under teacher forcing."""
    ids = {"input_ids": torch.tensor([source]), "decoder_input_ids": torch.tensor([decoder_tokens])}
    logits: Tensor = model.module(**ids, use_cache=False).logits[0]
    return logits


def _batches(sources: list[list[int]], beam: int) -> list[list[int]]:
    """Indices of sources of like length."""
    batches: list[list[int]] = [[]]
    for i in sorted((i for i, s in enumerate(sources) if s), key=lambda i: len(sources[i])):
        rows = (len(batches[-1]) + 1) * beam
        if batches[-1] and (rows > _ROWS_PER_BATCH or rows * len(sources[i]) > _TOKENS_PER_BATCH):
            batches.append([])
        batches[-1].append(i)
    return [batch for batch in batches if batch]


class _Search:
    """One sentence's beam search on real log-probabilities. A beam of 1 is greedy search."""

    def __init__(self, model: Model, source_tokens: int, width: int) -> None:
        self.generation, self.end, self.width = model.generation, model.generation.end, width
        self.limit = model.generation.step_limit(source_tokens)
        self.live: list[tuple[float, list[int]]] = [(0.0, [])]
        self.finished: list[tuple[float, list[int]]] = []

    def advance(self, scores: list[list[float]], tokens: list[list[int]]) -> list[int]:
        """Take each live hypothesis's best continuations. Returns the new hypotheses' parents."""
        ranking = sorted(
            (-(self.live[parent][0] + score), parent, token)
            for parent in range(len(self.live))
            for score, token in zip(scores[parent], tokens[parent], strict=True)
            if score > -torch.inf
        )
        live: list[tuple[float, list[int]]] = []
        parents: list[int] = []
        for rank, (cost, parent, token) in enumerate(ranking):
            hypothesis = (-cost, [*self.live[parent][1], token])
            if token == self.end and rank < self.width:
                self.finished.append(hypothesis)
            elif token != self.end and len(parents) < self.width:
                live.append(hypothesis)
                parents.append(parent)
        self.live = live
        if live and len(live[0][1]) == self.limit:
            self.finished += live
            self.live = []
        elif live and len(self.finished) >= self.width:
            score, best = live[0]
            to_beat = sorted(map(self._merit, self.finished))[-self.width]
            if self.width == 1 or self.generation.gives_up(score, len(best), self.limit, to_beat):
                self.live = []
        return parents[: len(self.live)]

    def best(self) -> list[int]:
        return max(self.finished, key=self._merit)[1]

    def _merit(self, hypothesis: tuple[float, list[int]]) -> float:
        return self.generation.merit(hypothesis[0], len(hypothesis[1]))


@torch.inference_mode()
def _run(model: Model, sources: list[list[int]], searches: list[_Search]) -> None:
    """Step the searches to their ends, dropping finished ones from the batch."""
    ids = pad_sequence([torch.tensor(source) for source in sources], batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(source) for source in sources])[:, None]
    memory = model.module.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
    width = searches[0].width
    tokens = torch.full((len(sources), 1), model.generation.start)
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
        scores, best = _continuations(model, step.logits[:, 0], width, first=cache is None)
        cache, remaining, rows = step.cache, iter(rows), []
        for search in searches:
            own = [next(remaining) for _ in search.live]
            parents = search.advance([scores[row] for row in own], [best[row] for row in own])
            rows += [own[parent] for parent in parents]
        searches = [search for search in searches if search.live]
        # Copying the cache costs more than a step, so greedy search lets some dead rows ride along.
        if rows and (width > 1 or len(rows) < 0.8 * len(tokens)):
            kept, rows = torch.tensor(rows), list(range(len(rows)))
            cache.reorder_cache(kept)
            memory, mask, tokens = memory[kept], mask[kept], tokens[kept]
        latest = [hypothesis[-1] for search in searches for _, hypothesis in search.live]
        tokens[rows, 0] = torch.tensor(latest, dtype=torch.long)


def _continuations(
    model: Model, logits: Tensor, width: int, first: bool
) -> tuple[list[list[float]], list[list[int]]]:
    """The scores and tokens of each row's best allowed continuations."""
    if first and model.generation.forced_first is not None:
        logits[:, torch.arange(logits.shape[1]) != model.generation.forced_first] = -torch.inf
    else:
        logits[:, list(model.generation.banned)] = -torch.inf
    scores = logits.log_softmax(-1) if width > 1 else logits
    values, tokens = scores.topk(min(width + 1, scores.shape[1]))
    return values.tolist(), tokens.tolist()
