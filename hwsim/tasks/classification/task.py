"""Classification as a `Task`. A source is one text, or a pair with a tab between them."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import eq
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hwsim import parallel, progress
from hwsim.cache import cached_json, fingerprint
from hwsim.errors import InputError
from hwsim.files.examples import read_examples, read_texts
from hwsim.quantization.calibration.text import default_text
from hwsim.tasks import running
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
    check_limit,
)

if TYPE_CHECKING:
    from torch import Tensor

    from hwsim.backends import Backend
    from hwsim.ir.checkpoint import Checkpoint, TaskName
    from hwsim.ir.graph import Array
    from hwsim.models.forward import Example
    from hwsim.models.loading import Model

_EXAMPLES_PER_JOB = 16


def _accuracy(summed_statistics: Statistics) -> float:
    right, examples = summed_statistics
    return float(right / examples)


METRIC = Metric(
    name="accuracy",
    key="accuracy",
    higher_is_better=True,
    of_sum=_accuracy,
    decimals=4,
    default_max_loss=0.01,
    # With its labels in the wrong order, a good model is nearly always wrong.
    worst_plausible=0.25,
    # A label is lost when the right one's probability falls below a half, which takes about ln 2.
    usual_share_per_nat=1.0,
)


class ClassificationProbe(Probe):
    # An example gives one row of logits, where a sentence gives dozens.
    kl_examples: ClassVar[int] = 256

    def sample(self, model: Model, sources: Sequence[str]) -> list[Example]:
        return self.excerpts(model, sources, self.kl_examples)

    def excerpts(self, model: Model, sources: Sequence[str], sentences: int) -> list[Example]:
        shuffled = list(sources)
        random.Random(0).shuffle(shuffled)
        return [(sequence,) for sequence in model.tokenize(shuffled[:sentences])]

    def unseen(self, model: Model, sources: list[str], calibration: str | Path | None) -> list[str]:
        from hwsim.quantization.calibration.examples import calibration_examples

        seen = {tuple(example[0]) for example in calibration_examples(model, calibration)}
        pairs = zip(sources, model.tokenize(sources), strict=True)
        return [source for source, sequence in pairs if tuple(sequence) not in seen]

    def references(self, model: Model, examples: Sequence[Example]) -> list[Reference]:
        import torch

        from hwsim.models.baseline import float_class_logits

        def logits(group: Sequence[Example]) -> list[Tensor]:
            sequences = [sequence for (sequence,) in group]
            key = fingerprint(model.digest, sequences)
            rows = cached_json("logits", key, lambda: float_class_logits(model, sequences).tolist())
            return [torch.tensor(rows)]

        ordered, size = sorted(examples, key=lambda example: len(example[0])), _EXAMPLES_PER_JOB
        groups = (ordered[start : start + size] for start in range(0, len(ordered), size))
        return [Reference(group, partial(logits, group)) for group in groups]

    def logits(
        self, checkpoint: Checkpoint, backend: Backend, examples: Sequence[Example]
    ) -> Array:
        return backend.classify([sequence for (sequence,) in examples])


@dataclass(frozen=True, kw_only=True)
class ClassificationTask(Task):
    """An output is the name of a label."""

    labels: tuple[str, ...]
    pair: None = None
    beam: int = 1

    name: ClassVar[TaskName] = "classification"
    metric: ClassVar[Metric] = METRIC
    wording: ClassVar[Wording] = Wording(
        model="a classifier",
        example="example",
        outputs="labels",
        unit="example",
        unit_meaning="An example is one text or pair, from its tokens to its label.",
        test_options="--examples FILE",
        development_options="--dev-examples FILE",
        failure_advice=(
            "check that {testset} numbers its labels as id2label does in the model's config.json, "
            "and that the model was trained for this data"
        ),
    )
    probe: ClassVar[Probe] = ClassificationProbe()
    options: ClassVar[tuple[str, ...]] = ("examples",)

    @staticmethod
    def of(model: str | Path, settings: Settings) -> ClassificationTask:
        from hwsim.models.loading import model_labels

        return ClassificationTask(labels=model_labels(model))

    def load_data(self, options: DataOptions, limit: int | None) -> TestSet:
        if options.examples is None:
            raise InputError(
                "no built-in sample can have this model's labels "
                f"({progress.abridged(self.labels, 6)}): give a TSV or CSV file with a sentence "
                "and a label column, as --examples FILE to sweep or --dev-examples FILE to search"
            )
        check_limit(limit)
        examples = read_examples(options.examples, self.labels)[:limit]
        sources = ["\t".join(example.texts) for example in examples]
        labels = [self.labels[example.label] for example in examples]
        return TestSet(Path(options.examples).name, sources, [labels])

    def calibration_lines(self, path: str | Path | None) -> list[str]:
        return ["\t".join(texts) for texts in read_texts(path or default_text(self.name))]

    def check_texts(self, model: Model, data: TestSet, calibration: str | Path | None) -> None:
        from hwsim.quantization.calibration.examples import calibration_examples

        calibration_examples(model, calibration)
        model.tokenize(data.sources)

    def describe(self, model: Model, data: TestSet) -> dict[str, Any]:
        return {"label_names": list(self.labels)}

    def run(self, checkpoint: Checkpoint, sources: Sequence[str], backend: str | Backend) -> Run:
        result = running.run(checkpoint, sources, backend=backend)
        return Run(result.outputs, result.decoded)

    def run_float(self, model: Model, sources: Sequence[str], remote: Remote | None) -> Run:
        sequences, size = model.tokenize(sources), self.examples_per_shard

        def here(batches: list[list[list[int]]]) -> list[list[str]]:
            labels = parallel.map(partial(self.run_float_batch, model), batches)
            return progress.collect(labels, len(batches), "float32", "batch")

        def compute() -> list[str]:
            batches = [sequences[start : start + size] for start in range(0, len(sequences), size)]
            return list(chain(*(remote or here)(batches)))

        outputs = cached_json("float", fingerprint(model.digest, sequences), compute)
        return Run(outputs, [Decoded.from_lengths(len(sequence), 1) for sequence in sequences])

    def run_float_batch(self, model: Model, batch: list[list[int]]) -> list[str]:
        from hwsim.models.baseline import float_class_logits

        return [self.labels[n] for n in float_class_logits(model, batch).argmax(-1).tolist()]

    def score(self, data: TestSet, outputs: list[str]) -> tuple[Statistics, dict[str, float]]:
        return np.array([[right, 1] for right in map(eq, outputs, data.references[0])]), {}

    def compare(self, data: TestSet, baseline: list[str], outputs: list[str]) -> dict[str, Any]:
        same = sum(map(eq, outputs, baseline))
        return {"agreement": same / len(outputs), "changed": len(outputs) - same}
