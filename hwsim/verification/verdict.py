"""The outcome of comparing hardware with the golden model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Mismatch:
    """`actual` is text where the hardware gave X bits, or nothing."""

    element: str
    expected: Any
    actual: Any

    @staticmethod
    def first_of(report: Mapping[str, Any]) -> "Mismatch | None":
        """The first in a bench's report."""
        first = report["first_mismatch"]
        return Mismatch(first["element"], first["expected"], first["actual"]) if first else None

    def __str__(self) -> str:
        return f"{self.element}: expected {self.expected}, got {self.actual}"


class Verdict:
    """The base of the dataclasses that `verify`, `verify_module` and `compare` return."""

    compared: int
    mismatches: int
    first_mismatch: Mismatch | None
    waveform: Path | None = None

    @property
    def passed(self) -> bool:
        """A check that compared nothing has not passed."""
        return self.compared > 0 and self.mismatches == 0

    def to_dict(self: Any) -> dict[str, Any]:
        content = asdict(self)
        if self.waveform:
            content["waveform"] = str(self.waveform)
        diagnosis: dict[str, Any] = content.pop("diagnosis", {})
        return content | diagnosis

    def _text(self, headline: str, *details: str) -> str:
        verdict = "PASS" if self.passed else "FAIL"
        lines = [f"{verdict}: {self.mismatches} of {self.compared} {headline}"]
        if self.first_mismatch:
            lines.append(f"first mismatch: {self.first_mismatch}")
        lines += details
        if self.waveform:
            lines.append(f"waveform: {self.waveform}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class RtlCheck(Verdict):
    """The outcome of `verify`. `configuration` is the hash in the Verilog and the vectors."""

    simulator: str
    compared: int
    mismatches: int
    configuration: str
    first_mismatch: Mismatch | None = None
    waveform: Path | None = None

    @staticmethod
    def of(simulator: str, report: Mapping[str, Any]) -> "RtlCheck":
        counts = report["compared"], report["mismatches"]
        return RtlCheck(simulator, *counts, report["configuration"], Mismatch.first_of(report))

    def __str__(self) -> str:
        where = f"under {self.simulator} (configuration {self.configuration})"
        return self._text(f"comparisons differ {where}")
