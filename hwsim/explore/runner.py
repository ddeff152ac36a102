"""The heavy work on one model, done on this machine. `cluster` does the same on Dask workers."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hwsim import parallel
from hwsim.cache import cached_json, fingerprint
from hwsim.design import Design, Numerics
from hwsim.explore import rtl_check
from hwsim.explore.diagnostics import diagnose
from hwsim.explore.divergence import divergence
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.loading import Model
from hwsim.quantization.qat.options import Learning
from hwsim.quantization.quantizer import quantize
from hwsim.results.records import DiagnosticsRecord
from hwsim.tasks.task import Run, Task

Item = TypeVar("Item")
Result = TypeVar("Result")

# A second design at work, or the float baseline, adds up to 10 bytes for each parameter.
_MOST_PARAMETERS_TWICE = 100_000_000


@dataclass(eq=False)
class Runner:
    """Each method waits for its result. Those from `quantize` on keep it in the cache."""

    model: Model
    calibration: str | Path | None = None
    learning: Learning | None = None

    @property
    def has_room(self) -> bool:
        """Whether two jobs that each hold a copy of the model may run at once."""
        is_small = self.model.parameters <= _MOST_PARAMETERS_TWICE
        return is_small and self.learning is None and parallel.threads() > 1

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`job(item)` for each item, in order, where a job may hold a copy of the model.

        A job runs in this process and calls the other methods. On a cluster, many run at once.
        """
        # One job's own steps keep two cores busy.
        return parallel.map(job, items, ahead=2 if self.has_room and parallel.threads() > 2 else 1)

    def together(self, *steps: Callable[[], Any]) -> list[Any]:
        """The results of steps that need little memory. Give first those that cannot be divided."""
        return list(parallel.map(operator.call, steps))

    def in_turn(self, *steps: Callable[[], Any]) -> list[Any]:
        """The results of steps that use what the earlier ones leave in this machine's cache."""
        return [step() for step in steps]

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(runner, *arguments)`, with the runner of the machine that does the work."""
        return function(self, *arguments)

    def quantize(self, numerics: Numerics) -> Checkpoint:
        with parallel.large_step():
            return quantize(
                self.model, numerics, calibration=self.calibration, learning=self.learning
            )

    def run_float(self, task: Task, sources: Sequence[Any]) -> Run:
        return task.run_float(self.model, sources, None)

    def run(self, task: Task, checkpoint: Checkpoint, sources: Sequence[Any]) -> Run:
        key = fingerprint(checkpoint.digest, sources, repr(task))
        return Run.joined(
            cached_json("outputs", key, lambda: self._runs(task, checkpoint, sources))
        )

    def divergence(self, checkpoint: Checkpoint, sources: Sequence[Any]) -> float:
        return divergence(self.model, checkpoint, sources)

    def diagnose(self, checkpoint: Checkpoint, sources: Sequence[Any]) -> DiagnosticsRecord:
        return diagnose(self.model, checkpoint, sources, self.calibration)

    def check_rtl(self, checkpoint: Checkpoint, design: Design) -> rtl_check.CheckedVerilog:
        return rtl_check.generate_and_check(design, checkpoint)

    def _runs(self, task: Task, checkpoint: Checkpoint, sources: Sequence[Any]) -> list[Run]:
        """Those of consecutive shards of the sources. On one machine there is only one."""
        return [task.run(checkpoint, sources, "fast")]
