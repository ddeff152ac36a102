"""What a sweep and a search ask of a task, and the data that passes between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from hwsim.cache import fingerprint
from hwsim.errors import InputError
from hwsim.tasks.metric import Metric, Statistics

if TYPE_CHECKING:
    from torch import Tensor

    from hwsim.backends import Backend
    from hwsim.backends.decoding import Output
    from hwsim.design import Numerics
    from hwsim.ir.checkpoint import Checkpoint, TaskName
    from hwsim.ir.graph import Array
    from hwsim.models.forward import Example
    from hwsim.models.loading import Model

# Corpora share a few stock sentences and headings by chance.
_MOST_SHARED = 0.05

# Gives `Task.run_float_batch` of each batch, as a cluster computes it.
Remote = Callable[[list[Any]], list[Any]]


class Settings(NamedTuple):
    """How the user wants a task to be run. Each task takes some of these."""

    pair: str | None = None
    beam: int = 1
    context: int | None = None
    source_tokens: int | None = None
    output_tokens: int | None = None


class DataOptions(NamedTuple):
    """How the user names a set of examples. Each task takes some of these."""

    testset: str | None = None
    source: str | Path | None = None
    references: Sequence[str | Path] | str | Path = ()
    text: str | Path | None = None
    examples: str | Path | None = None


class Wording(NamedTuple):
    """A task's own words, for messages, reports and the keys of results.json."""

    # Such as "a translation model".
    model: str
    # Such as "sentence" and "translations".
    example: str
    outputs: str
    # What KL and the costs are given per, and a sentence that says what that is.
    unit: str
    unit_meaning: str
    # The options that give a test set, and a development set.
    test_options: str
    development_options: str
    # What to check if float32's score is not plausible. It may name {testset} and {pair}.
    failure_advice: str = ""


@dataclass(frozen=True)
class TestSet:
    """`sources` are what the task runs on. `references[r][i]` is the r-th right answer to the i-th.

    A `caveat` must be shown wherever scores on the set are.
    """

    __test__ = False  # pytest would collect it by its name

    name: str
    sources: list[Any]
    references: list[list[str]]
    caveat: str | None = None

    @property
    def lines(self) -> list[str]:
        """Its text, to compare with other text."""
        return self.sources

    @property
    def sha256(self) -> str:
        """Results with the same hash can stand in one report."""
        return fingerprint(self.sources, self.references)


class Decoded(NamedTuple):
    """The work on one example. `live` holds the number of hypotheses that each decoder step ran.

    `forks` holds how many of them needed a copy of a cache, because they share their parent with
    an earlier one. If it is not known, all but one are taken to.
    """

    source_tokens: int
    output_tokens: int
    live: Sequence[int]
    forks: Sequence[int] = ()

    @staticmethod
    def of(source_tokens: int, output: Output) -> Decoded:
        forks = [len(parents) - len(set(parents)) for parents in output.parents]
        return Decoded(source_tokens, len(output.tokens), output.live, forks)

    @staticmethod
    def from_lengths(source_tokens: int, output_tokens: int, beam: int = 1) -> Decoded:
        """A search that stops with its result: one hypothesis at first, and then a full beam."""
        return Decoded(source_tokens, output_tokens, [1] + [beam] * (output_tokens - 1))


class Run(NamedTuple):
    """Each example's output and work, and how many were cut off. JSON can hold all of it."""

    outputs: list[Any]
    decoded: list[Decoded]
    capped: int = 0

    @staticmethod
    def joined(parts: Sequence[Sequence[Any]]) -> Run:
        """One run from those of consecutive examples, which may have been through JSON."""
        runs = [Run(*part) for part in parts]
        return Run(
            outputs=[output for run in runs for output in run.outputs],
            decoded=[Decoded(*work) for run in runs for work in run.decoded],
            capped=sum(run.capped for run in runs),
        )


class Reference(NamedTuple):
    """Some examples, and what computes the float model's logits: their rows, some at a time."""

    examples: Sequence[Example]
    logits: Callable[[], Iterable[Tensor]]


class Probe(Protocol):
    """How a task's float and integer models are fed the same tokens, to compare their insides."""

    # How many examples KL is measured on.
    kl_examples: ClassVar[int]

    def sample(self, model: Model, sources: Sequence[Any]) -> list[Example]:
        """Those examples, which are the same for the same sources."""

    def excerpts(self, model: Model, sources: Sequence[Any], sentences: int) -> list[Example]:
        """Short examples, with about as many tokens in all as so many sentences."""

    def unseen(self, model: Model, sources: list[Any], calibration: str | Path | None) -> list[Any]:
        """The sources that the quantizer does not calibrate on."""

    def references(self, model: Model, examples: Sequence[Example]) -> list[Reference]:
        """The examples in groups, each of which is one job."""

    def sample_references(self, model: Model, sources: Sequence[Any]) -> list[Reference]:
        return self.references(model, self.sample(model, sources))

    def logits(
        self, checkpoint: Checkpoint, backend: Backend, examples: Sequence[Example]
    ) -> Array:
        """The integer model's rows for one such group."""


class Task(Protocol):
    """A frozen dataclass of the task's settings. Its repr is part of the cache's keys.

    A task that subclasses this gets the methods that have a body.
    """

    name: ClassVar[TaskName]
    metric: ClassVar[Metric]
    wording: ClassVar[Wording]
    probe: ClassVar[Probe]
    # The fields of `Settings` and `DataOptions` that it takes.
    options: ClassVar[tuple[str, ...]]
    # A handful of examples may all come out as in float32, which gives an interval of no width.
    fewest_examples: ClassVar[int] = 100
    # How many of them a cluster's worker runs at a time.
    examples_per_shard: ClassVar[int] = 128

    @property
    def pair(self) -> str | None:
        """The languages, if the task has any."""

    @property
    def beam(self) -> int: ...

    @staticmethod
    def of(model: str | Path, settings: Settings) -> Task:
        """The weights are not loaded."""

    def load_data(self, options: DataOptions, limit: int | None) -> TestSet:
        """Refuses data that cannot be scored. With no option, it is the built-in sample."""

    def calibration_lines(self, path: str | Path | None) -> list[str]:
        """All of a file to calibrate or learn on, or else of the built-in text."""

    def check_texts(self, model: Model, data: TestSet, calibration: str | Path | None) -> None:
        """Refuse what the model cannot read, before the long work starts."""

    def fitted(self, numerics: Numerics) -> Numerics:
        """The numerics with what this task needs of them filled in."""
        return numerics

    def describe(self, model: Model, data: TestSet) -> dict[str, Any]:
        """The task's own keys at the top of results.json."""

    def run(self, checkpoint: Checkpoint, sources: Sequence[Any], backend: str | Backend) -> Run:
        """An example's output must not depend on the others, since a cluster divides them."""

    def run_float(self, model: Model, sources: Sequence[Any], remote: Remote | None) -> Run:
        """Float sums depend on the batch, so the task makes the batches, and caches the result."""

    def run_float_batch(self, model: Model, batch: Any) -> list[Any]: ...

    def costed(self, decoded: list[Decoded], batch: int) -> list[Decoded]:
        """The work that a design's costs are given for, which by default is what was run."""
        return decoded

    def score(self, data: TestSet, outputs: list[Any]) -> tuple[Statistics, dict[str, float]]:
        """The metric's statistics, and any further scores by their keys in results.json."""

    def compare(self, data: TestSet, baseline: list[Any], outputs: list[Any]) -> dict[str, Any]:
        """A point's keys in results.json that say how its outputs differ from float32's."""
        return {}


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise InputError(f"a limit of {limit} leaves nothing to score; give --limit 1 or more")


def leaked(data: TestSet, seen: Iterable[str]) -> int:
    """How many of a test set's lines were seen, or 0 if they are too small a part to matter."""
    known = {" ".join(line.split()) for line in seen if line.strip()}
    shared = [line for line in data.lines if " ".join(line.split()) in known]
    matters = sum(map(len, shared)) > _MOST_SHARED * sum(map(len, data.lines))
    return len(shared) if matters else 0
