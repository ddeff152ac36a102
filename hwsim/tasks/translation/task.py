"""Translation as a `Task`. Importing PyTorch takes seconds, so it waits until a model is needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from sys import maxsize
from typing import TYPE_CHECKING, Any, ClassVar

from hwsim import defaults, parallel
from hwsim.cache import cached_json, fingerprint
from hwsim.design.limits import check_beam
from hwsim.models.languages import parse_pair
from hwsim.quantization.calibration.text import calibration_text
from hwsim.tasks.metric import Metric, Statistics
from hwsim.tasks.task import (
    DataOptions,
    Decoded,
    Probe,
    Remote,
    Run,
    Settings,
    Task,
    TestSet,
    Wording,
)
from hwsim.tasks.translation import bleu
from hwsim.tasks.translation.changes import describe_changes
from hwsim.tasks.translation.probe import TranslationProbe, sampled_sources
from hwsim.tasks.translation.testset import load_testset
from hwsim.tasks.translation.translate import translate

if TYPE_CHECKING:
    from hwsim.backends import Backend
    from hwsim.ir.checkpoint import Checkpoint, TaskName
    from hwsim.models.loading import Model


@dataclass(frozen=True)
class TranslationTask(Task):
    pair: str = defaults.PAIR
    beam: int = 1

    name: ClassVar[TaskName] = "translation"
    metric: ClassVar[Metric] = bleu.METRIC
    wording: ClassVar[Wording] = Wording(
        model="a translation model",
        example="sentence",
        outputs="translations",
        unit="token",
        unit_meaning="A token is a generated token, with its share of the encoder.",
        test_options="--testset NAME, or --source FILE and --reference FILE",
        development_options="--devset NAME, or --dev-source FILE and --dev-reference FILE",
        failure_advice=(
            "check that the sources and references of {testset} are in the languages of --pair "
            "{pair}, that they are not swapped, that they match line for line, and that the model "
            "was trained for this pair"
        ),
    )
    probe: ClassVar[Probe] = TranslationProbe()
    options: ClassVar[tuple[str, ...]] = ("testset", "source", "references", "pair", "beam")

    @staticmethod
    def of(model: str | Path, settings: Settings) -> TranslationTask:
        """For the given pair, or else the model's own."""
        pair, beam = settings.pair, settings.beam
        check_beam(beam)
        if pair is None and model != defaults.MODEL:
            from hwsim.models.loading import resolve_pair

            return TranslationTask(resolve_pair(model, None), beam)
        return TranslationTask(defaults.PAIR if pair is None else pair.strip().lower(), beam)

    def load_data(self, options: DataOptions, limit: int | None) -> TestSet:
        name, source, references = options.testset, options.source, options.references
        listed = [references] if isinstance(references, str | Path) else references
        data = load_testset(self.pair, name=name, source=source, references=listed, limit=limit)
        self._scorer(data)  # Refuses references that are in another language.
        return data

    def calibration_lines(self, path: str | Path | None) -> list[str]:
        return calibration_text(path, parse_pair(self.pair)[0], maxsize)

    def check_texts(self, model: Model, data: TestSet, calibration: str | Path | None) -> None:
        from hwsim.quantization.calibration.examples import calibration_sentences

        model.tokenize([*data.sources, *calibration_sentences(model, calibration)])

    def describe(self, model: Model, data: TestSet) -> dict[str, Any]:
        scorer = self._scorer(data)
        return {
            "pair": model.pair,
            "unknown_tokens": sum(model.tokenizer.count_unknown(data.sources)),
            "bleu_signature": scorer.bleu_signature,
            "chrf_signature": scorer.chrf_signature,
        }

    def run(self, checkpoint: Checkpoint, sources: Sequence[str], backend: str | Backend) -> Run:
        result = translate(checkpoint, sources, backend=backend, beam=self.beam)
        return Run(result.translations, result.decoded, result.capped)

    def run_float(self, model: Model, sources: Sequence[str], remote: Remote | None) -> Run:
        inputs = model.tokenize(sources)
        # KL's sample is translated greedily anyway, and need not be twice.
        sample = sampled_sources(model, sources) if self.beam == 1 else []
        key = fingerprint(model.digest, inputs, self.beam, sample)
        outputs = cached_json("float", key, lambda: self._decode(model, inputs, sample, remote))
        pairs = zip(inputs, outputs, strict=True)
        decoded = [Decoded.from_lengths(len(x), len(y), self.beam) for x, y in pairs]
        capped = sum(output[-1] != model.generation.end for output in outputs if output)
        return Run(model.tokenizer.decode(outputs), decoded, capped)

    def run_float_batch(self, model: Model, batch: list[list[int]]) -> list[list[int]]:
        from hwsim.models.baseline import decode_float

        return decode_float(model, batch, self.beam)

    def score(self, data: TestSet, outputs: list[str]) -> tuple[Statistics, dict[str, float]]:
        scorer = self._scorer(data)
        return scorer.statistics(outputs), {"chrf": scorer.chrf(outputs)}

    def compare(self, data: TestSet, baseline: list[str], outputs: list[str]) -> dict[str, Any]:
        return describe_changes(data, baseline, outputs)

    def _decode(
        self, model: Model, inputs: list[list[int]], sample: list[list[int]], remote: Remote | None
    ) -> list[list[int]]:
        """The sample has batches of its own. On this machine, it also leaves its states for KL."""
        from hwsim.models.baseline import decode_float, decode_with_states

        def of_sample() -> list[list[int]]:
            if remote or not sample:
                return decode_float(model, sample, remote=remote)
            return [decoding.tokens for decoding in decode_with_states(model, sample)]

        sampled = parallel.start(of_sample)
        rest = [source for source in inputs if source not in sample]
        found = decode_float(model, rest, self.beam, remote) + sampled.result()
        by_source = dict(zip(map(tuple, rest + sample), found, strict=True))
        return [by_source[tuple(source)] for source in inputs]

    def _scorer(self, data: TestSet) -> bleu.Scorer:
        return _scorer(tuple(map(tuple, data.references)), parse_pair(self.pair)[1])


# A search has two sets.
_scorer = lru_cache(maxsize=2)(bleu.Scorer)
