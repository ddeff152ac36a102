"""Translation as a `Task`. Importing PyTorch takes seconds, so it waits until a model is needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from hwsim import defaults, progress
from hwsim.design.limits import check_beam
from hwsim.models.languages import parse_pair
from hwsim.tasks.metric import Metric, Statistics
from hwsim.tasks.task import DataOptions, Decoded, Remote, Run, TestSet
from hwsim.tasks.translation import bleu
from hwsim.tasks.translation.changes import describe_changes
from hwsim.tasks.translation.testset import load_testset
from hwsim.tasks.translation.translate import translate

if TYPE_CHECKING:
    from hwsim.backends import Backend
    from hwsim.ir.checkpoint import Checkpoint
    from hwsim.models.loading import Model


@dataclass(frozen=True)
class TranslationTask:
    pair: str
    beam: int = 1

    name: ClassVar[str] = "translation"
    metric: ClassVar[Metric] = bleu.METRIC
    example_noun: ClassVar[str] = "sentence"
    outputs_noun: ClassVar[str] = "translations"
    failure_advice: ClassVar[str] = (
        "check that the sources and references of {testset} are in the languages of --pair "
        "{pair}, that they are not swapped, that they match line for line, and that the model "
        "was trained for this pair"
    )

    @staticmethod
    def of(model: str | Path, pair: str | None, beam: int) -> TranslationTask:
        """For the given pair, or else the model's own."""
        check_beam(beam)
        if pair is None and model != defaults.MODEL:
            from hwsim.models.loading import resolve_pair

            return TranslationTask(resolve_pair(model, None), beam)
        return TranslationTask(defaults.PAIR if pair is None else pair.strip().lower(), beam)

    @property
    def language(self) -> str:
        return parse_pair(self.pair)[0]

    def load_data(self, options: DataOptions, limit: int | None) -> TestSet:
        name, source, references = options
        listed = [references] if isinstance(references, str | Path) else references
        data = load_testset(self.pair, name=name, source=source, references=listed, limit=limit)
        self._scorer(data)  # Refuses references that are in another language.
        return data

    def load_model(self, name: str | Path) -> Model:
        from hwsim.models.loading import check_model, load_model

        check_model(name, self.pair)
        progress.note(f"Loading {name}")
        return load_model(name, self.pair)

    def describe(self, model: Model, data: TestSet) -> dict[str, Any]:
        scorer = self._scorer(data)
        return {
            "pair": model.pair,
            "bleu_signature": scorer.bleu_signature,
            "chrf_signature": scorer.chrf_signature,
        }

    def run(self, checkpoint: Checkpoint, sources: Sequence[str], backend: str | Backend) -> Run:
        result = translate(checkpoint, sources, backend=backend, beam=self.beam)
        return Run(result.translations, result.decoded, result.capped)

    def run_float(self, model: Model, sources: Sequence[str], remote: Remote | None) -> Run:
        from hwsim.models.baseline import decode_float

        inputs = model.tokenize(sources)
        outputs = decode_float(model, inputs, self.beam, remote)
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

    def _scorer(self, data: TestSet) -> bleu.Scorer:
        return bleu.Scorer(data.references, parse_pair(self.pair)[1])
