"""Language modelling as a `Task`. A design is scored on a text, and costed for generating one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hwsim import parallel, progress
from hwsim.backends import Backend, open_backend
from hwsim.cache import cached_json, fingerprint
from hwsim.design.limits import MAX_CONTEXT, check_count
from hwsim.errors import InputError
from hwsim.files import read_text
from hwsim.ir.graph import LOGITS
from hwsim.models.outline import model_without_weights
from hwsim.quantization.calibration.text import default_text
from hwsim.tasks.language_model import losses
from hwsim.tasks.language_model.windows import load_windows
from hwsim.tasks.metric import Metric, Statistics
from hwsim.tasks.task import (
    DataOptions,
    Decoded,
    Probe,
    Reference,
    Remote,
    Run,
    Settings,
    Task,
    TestSet,
    Wording,
)

if TYPE_CHECKING:
    from hwsim.design import Numerics
    from hwsim.ir.checkpoint import Checkpoint, TaskName
    from hwsim.ir.graph import Array
    from hwsim.models.forward import Example
    from hwsim.models.loading import Model

DEFAULT_WINDOW = 1024
# The largest power of e that a float holds, with room for sums.
_MOST_NATS = 700.0
_TOKENS_PER_EXCERPT = 64
# Two texts seldom share so many tokens in a row by chance.
_TOKENS_PER_RUN = 32

Window = list[int]


def _perplexity(summed_statistics: Statistics) -> float:
    nats, windows = summed_statistics
    return math.exp(min(nats / windows, _MOST_NATS))


METRIC = Metric(
    name="perplexity",
    key="perplexity",
    higher_is_better=False,
    of_sum=_perplexity,
    decimals=3,
    default_max_loss=0.01,
    is_relative=True,
    # A text has no references that could be the wrong ones.
    worst_plausible=math.inf,
    # If the float model predicts the text well, a nat of KL adds about a nat of loss.
    usual_share_per_nat=1.0,
    # Every token's loss changes, by about the root of KL.
    interval_power=0.5,
)


class LanguageModelProbe(Probe):
    kl_examples: ClassVar[int] = 16

    def sample(self, model: Model, sources: Sequence[Window]) -> list[Example]:
        return [(window,) for window in _spread(sources, self.kl_examples)]

    def excerpts(self, model: Model, sources: Sequence[Window], sentences: int) -> list[Example]:
        return [(window[:_TOKENS_PER_EXCERPT],) for window in _spread(sources, sentences // 2)]

    def unseen(
        self, model: Model, sources: list[Window], calibration: str | Path | None
    ) -> list[Window]:
        """The calibration's windows may start anywhere, so runs of tokens are compared."""
        from hwsim.quantization.calibration.examples import calibration_examples

        def runs(window: Window) -> set[tuple[int, ...]]:
            return set(zip(*(window[n:] for n in range(_TOKENS_PER_RUN)), strict=False))

        seen = set().union(
            *(runs(window) for (window,) in calibration_examples(model, calibration))
        )
        return [window for window in sources if seen.isdisjoint(runs(window))]

    def references(self, model: Model, examples: Sequence[Example]) -> list[Reference]:
        scorer = losses.FloatScorer(model)
        return [Reference([(w,)], partial(scorer.logits, w, keep_states=True)) for (w,) in examples]

    def logits(
        self, checkpoint: Checkpoint, backend: Backend, examples: Sequence[Example]
    ) -> Array:
        [(window,)] = examples
        logits = backend.forced_logits((), window)
        # They give the window's loss too, so that scoring need not run it again.
        losses.integer_loss(checkpoint, window, lambda: logits)
        return logits


@dataclass(frozen=True, kw_only=True)
class LanguageModelTask(Task):
    """An output is a window's loss. The costs are those of `output_tokens` after a prompt."""

    model: str | Path = field(repr=False)
    context: int
    source_tokens: int = field(repr=False)
    output_tokens: int = field(repr=False)
    pair: None = None
    beam: int = 1

    name: ClassVar[TaskName] = "language_model"
    metric: ClassVar[Metric] = METRIC
    wording: ClassVar[Wording] = Wording(
        model="a language model",
        example="window",
        outputs="losses",
        unit="token",
        unit_meaning="A token is a generated token, with its share of the prefill.",
        test_options="--text FILE",
        development_options="--dev-text FILE",
    )
    probe: ClassVar[Probe] = LanguageModelProbe()
    options: ClassVar[tuple[str, ...]] = ("text", "context", "source_tokens", "output_tokens")
    fewest_examples: ClassVar[int] = 16
    examples_per_shard: ClassVar[int] = 4

    @staticmethod
    def of(model: str | Path, settings: Settings) -> LanguageModelTask:
        weightless = model_without_weights(model)
        limit = min(weightless.generation.max_length, MAX_CONTEXT)
        context = min(DEFAULT_WINDOW, limit) if settings.context is None else settings.context
        weightless.check_context(context)
        check_count("--context", context, limit, least=2)
        prompt = context // 2 if settings.source_tokens is None else settings.source_tokens
        new = max(context // 8, 2) if settings.output_tokens is None else settings.output_tokens
        check_count("--source-tokens", prompt, limit)
        check_count("--output-tokens", new, limit - prompt + 1)
        return LanguageModelTask(
            model=model, context=context, source_tokens=prompt, output_tokens=new
        )

    def load_data(self, options: DataOptions, limit: int | None) -> TestSet:
        from hwsim.models.loading import load_tokenizer

        return load_windows(options.text, partial(load_tokenizer, self.model), self.context, limit)

    def calibration_lines(self, path: str | Path | None) -> list[str]:
        return read_text(path or default_text(self.name)).splitlines()

    def check_texts(self, model: Model, data: TestSet, calibration: str | Path | None) -> None:
        from hwsim.quantization.calibration.examples import calibration_examples

        calibration_examples(model, calibration)
        token, rows = max(map(max, data.sources)), model.network.channels[LOGITS]
        if token >= rows:
            raise InputError(
                f"{data.name} has token {token}, and the model has only {rows}: use the tokenizer "
                "that it was trained with"
            )

    def fitted(self, numerics: Numerics) -> Numerics:
        return numerics.holding(max(self.context, self.source_tokens + self.output_tokens - 1))

    def describe(self, model: Model, data: TestSet) -> dict[str, Any]:
        return {
            "context": len(data.sources[0]),
            "source_tokens": self.source_tokens,
            "output_tokens": self.output_tokens,
            "model_max_context": model.generation.max_length,
        }

    def run(self, checkpoint: Checkpoint, sources: Sequence[Window], backend: str | Backend) -> Run:
        opened = open_backend(checkpoint, backend) if isinstance(backend, str) else backend

        def loss(window: Window) -> float:
            logits = partial(opened.forced_logits, (), window)
            return losses.integer_loss(checkpoint, window, logits)

        scoring = f"scoring at {checkpoint.numerics.name}"
        return Run(
            progress.collect(parallel.map(loss, sources), len(sources), scoring, "window"), []
        )

    def run_float(self, model: Model, sources: Sequence[Window], remote: Remote | None) -> Run:
        def compute() -> list[float]:
            if remote:
                return list(chain(*remote([[window] for window in sources])))
            scorer, for_kl = losses.FloatScorer(model), _spread(sources, self.probe.kl_examples)
            found = parallel.map(lambda window: scorer.loss(window, window in for_kl), sources)
            return progress.collect(found, len(sources), "float32", "window")

        return Run(cached_json("float", fingerprint(model.digest, sources), compute), [])

    def run_float_batch(self, model: Model, batch: list[Window]) -> list[float]:
        scorer = losses.FloatScorer(model)
        return [scorer.loss(window, keep_states=False) for window in batch]

    def costed(self, decoded: list[Decoded], batch: int) -> list[Decoded]:
        return [Decoded.from_lengths(self.source_tokens, self.output_tokens)] * batch

    def score(self, data: TestSet, outputs: list[float]) -> tuple[Statistics, dict[str, float]]:
        """The windows are of one length, so each counts the same."""
        return np.array([[loss, 1] for loss in outputs]), {"cross_entropy": float(np.mean(outputs))}


def _spread(windows: Sequence[Window], count: int) -> list[Window]:
    """Up to `count` of the windows, evenly spread from the first on."""
    count = min(count, len(windows))
    return [windows[n * len(windows) // count] for n in range(count)]
