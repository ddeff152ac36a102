"""What a bench reads and writes. docs/hardware.md gives the formats."""

import json
import os
import re
import struct
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

FORMAT = 1
VECTORS_VARIABLE = "HWSIM_VECTORS"
REPORT_VARIABLE = "HWSIM_REPORT"
IDENTIFIER = re.compile(r"[A-Za-z_][\w$]*", re.ASCII)


class PortMapError(ValueError):
    """A port map is faulty, or the module's ports are not as the bench expects."""


def read_vectors() -> dict[str, Any]:
    path = Path(os.environ[VECTORS_VARIABLE])
    vectors: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    if vectors.get("format") != FORMAT:
        raise ValueError(f"{path} has vector format {vectors.get('format')}, not {FORMAT}")
    return vectors


@dataclass
class Scoreboard:
    """Counts comparisons, and keeps the first that failed."""

    configuration: str = ""
    run: int = 0
    compared: int = 0
    mismatches: int = 0
    first_mismatch: dict[str, Any] | None = None

    def compare(self, element: str, expected: Any, actual: Any) -> None:
        self.compared += 1
        if expected != actual:
            self.mismatches += 1
            self.first_mismatch = self.first_mismatch or {
                "run": self.run,
                "element": element,
                "expected": expected,
                "actual": actual,
            }

    def compare_matrix(self, name: str, expected: Any, actual: Any) -> None:
        """Compare two matrices of one shape, which are lists, arrays or tensors."""
        plain = (m.tolist() if hasattr(m, "tolist") else m for m in (expected, actual))
        for row, pair in enumerate(zip(*plain, strict=True)):
            for column, (wanted, found) in enumerate(zip(*pair, strict=True)):
                element = f"{name}, row {row}, column {column}"
                self.compare(element, wanted, "X" if found is None else found)

    def check(self) -> None:
        """Fail the test if anything differed, or if nothing was compared."""
        if first := self.first_mismatch:
            raise AssertionError(
                f"{self.mismatches} of {self.compared} comparisons differ. The first is "
                f"{first['element']}: expected {first['expected']}, got {first['actual']}"
            )
        if not self.compared:
            raise AssertionError("nothing was compared")

    def save(self, **findings: Any) -> None:
        report = json.dumps({"format": FORMAT, **asdict(self), **findings})
        Path(os.environ[REPORT_VARIABLE]).write_text(report, encoding="utf-8")


def compare_words(board: Scoreboard, peek: dict[str, Any], memory: Any) -> None:
    """Compare the matrix of signed 32-bit words that a `peek` expects with those in `memory`."""
    for row, values in enumerate(peek["values"]):
        found = struct.unpack_from(
            f"<{len(values)}i", memory, peek["address"] + 4 * row * len(values)
        )
        for column, pair in enumerate(zip(values, found, strict=True)):
            element = peek["element"].replace("{row}", str(row)).replace("{column}", str(column))
            board.compare(element, *pair)
