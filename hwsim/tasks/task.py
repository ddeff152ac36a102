"""What a sweep and a search ask of a task, and the data that passes between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from hwsim.tasks.metric import Metric, Statistics

if TYPE_CHECKING:
    from hwsim.backends import Backend
    from hwsim.ir.checkpoint import Checkpoint
    from hwsim.models.loading import Model

# Corpora share a few stock sentences by chance.
_MOST_SHARED = 0.05

# Gives `Task.run_float_batch` of each batch, as a cluster computes it.
Remote = Callable[[list[Any]], list[Any]]


class DataOptions(NamedTuple):
    """How the user names a set of examples. With no option, a task has a built-in sample."""

    name: str | None = None
    source: str | Path | None = None
    references: Sequence[str | Path] | str | Path = ()


@dataclass(frozen=True)
class TestSet:
    """`references[r][i]` is the r-th right answer to `sources[i]`.

    A `caveat` must be shown wherever scores on the set are.
    """

    __test__ = False  # pytest would collect it by its name

    name: str
    sources: list[str]
    references: list[list[str]]
    caveat: str | None = None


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
    def from_lengths(source_tokens: int, output_tokens: int, beam: int = 1) -> Decoded:
        """A search that stops with its result: one hypothesis at first, and then a full beam."""
        return Decoded(source_tokens, output_tokens, [1] + [beam] * (output_tokens - 1))


class Run(NamedTuple):
    """Each example's output and work, and how many were cut off. JSON can hold all of it."""

    outputs: list[Any]
    decoded: list[Decoded]
    capped: int

    @staticmethod
    def joined(parts: Sequence[Sequence[Any]]) -> Run:
        """One run from those of consecutive examples, which may have been through JSON."""
        runs = [Run(*part) for part in parts]
        return Run(
            outputs=[output for run in runs for output in run.outputs],
            decoded=[Decoded(*work) for run in runs for work in run.decoded],
            capped=sum(run.capped for run in runs),
        )


class Task(Protocol):
    """A frozen dataclass of the task's settings. Its repr is part of the cache's keys."""

    name: ClassVar[str]
    metric: ClassVar[Metric]
    # What its examples and its outputs are called: "sentence" and "translations".
    example_noun: ClassVar[str]
    outputs_noun: ClassVar[str]
    # What to check if float32's score is not plausible. It may name {testset} and {pair}.
    failure_advice: ClassVar[str]

    @property
    def beam(self) -> int: ...

    @property
    def language(self) -> str:
        """That of the text to calibrate on."""

    def load_data(self, options: DataOptions, limit: int | None) -> TestSet:
        """Refuses data that cannot be scored. It does not need PyTorch, so it is quick."""

    def load_model(self, name: str | Path) -> Model: ...

    def describe(self, model: Model, data: TestSet) -> dict[str, Any]:
        """The task's own keys at the top of results.json."""

    def run(self, checkpoint: Checkpoint, sources: Sequence[str], backend: str | Backend) -> Run:
        """An example's output must not depend on the others, since a cluster divides them."""

    def run_float(self, model: Model, sources: Sequence[str], remote: Remote | None) -> Run:
        """Float sums depend on the batch, so the task makes the batches, and caches the result."""

    def run_float_batch(self, model: Model, batch: Any) -> list[Any]: ...

    def score(self, data: TestSet, outputs: list[Any]) -> tuple[Statistics, dict[str, float]]:
        """The metric's statistics, and any further scores by their keys in results.json."""

    def compare(self, data: TestSet, baseline: list[Any], outputs: list[Any]) -> dict[str, Any]:
        """A point's keys in results.json that say how its outputs differ from float32's."""


def leaked(sources: Sequence[str], seen: Iterable[str]) -> int:
    """How many of a test set's `sources` were seen, or 0 if they are too few to matter."""
    known = set(filter(None, seen))
    shared = sum(source in known for source in sources)
    return shared if shared > _MOST_SHARED * len(sources) else 0
