"""The heavy work on one model, done on this machine. `cluster` does the same on Dask workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hwsim.cache import cached_json, fingerprint
from hwsim.cost.counting.workload import Decoded, decoded_in
from hwsim.design import Design, Numerics
from hwsim.explore import rtl_check
from hwsim.explore.diagnostics import Diagnostics, diagnose
from hwsim.explore.divergence import divergence
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.baseline import FloatTranslation, translate_float
from hwsim.models.loading import Model
from hwsim.quantization.qat.options import Learning
from hwsim.quantization.quantizer import quantize
from hwsim.tasks.translation.translate import translate

Item = TypeVar("Item")
Result = TypeVar("Result")


class Decoding(NamedTuple):
    """A checkpoint's translations, the steps that each took, and how many were cut off."""

    translations: list[str]
    decoded: list[Decoded]
    capped: int


@dataclass(eq=False)
class Runner:
    """Each method waits for its result. All but `map` and `call` keep it in the cache."""

    model: Model
    calibration: str | Path | None = None
    learning: Learning | None = None

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `job(item)` for each item, in order.

        A job runs in this process and calls the other methods. On a cluster, many run at once.
        """
        return (job(item) for item in items)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(runner, *arguments)`, with the runner of the machine that does the work."""
        return function(self, *arguments)

    def quantize(self, numerics: Numerics) -> Checkpoint:
        return quantize(self.model, numerics, calibration=self.calibration, learning=self.learning)

    def translate_float(self, sentences: Sequence[str], beam: int = 1) -> FloatTranslation:
        return translate_float(self.model, sentences, beam)

    def translate(
        self, checkpoint: Checkpoint, sentences: Sequence[str], beam: int = 1
    ) -> Decoding:
        key = fingerprint(checkpoint.digest, sentences, beam)
        found = cached_json("translations", key, lambda: self._decode(checkpoint, sentences, beam))
        decoded = [Decoded(*sentence) for sentence in found["decoded"]]
        return Decoding(found["translations"], decoded, found["capped"])

    def divergence(self, checkpoint: Checkpoint, sentences: Sequence[str]) -> float:
        return divergence(self.model, checkpoint, sentences)

    def diagnose(self, checkpoint: Checkpoint, sentences: Sequence[str]) -> Diagnostics:
        return diagnose(self.model, checkpoint, sentences, self.calibration)

    def check_rtl(self, checkpoint: Checkpoint, design: Design) -> rtl_check.CheckedVerilog:
        return rtl_check.generate_and_check(design, checkpoint)

    def _decode(
        self, checkpoint: Checkpoint, sentences: Sequence[str], beam: int
    ) -> dict[str, Any]:
        result = translate(checkpoint, sentences, beam=beam)
        return Decoding(result.translations, decoded_in(result), result.capped)._asdict()
