"""What the proofs found."""

import time
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tabulate import tabulate

Status = Literal["proved", "refuted", "unproved"]


class Undecided(Exception):
    """A proof cannot be finished. The message says why."""


class Deadline:
    """The time that one proof may take."""

    def __init__(self, seconds: float) -> None:
        self.expired = Undecided(f"no answer within {seconds:g} s: raise the time limit")
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        """The seconds that are left. Raises `Undecided` if there are none."""
        if (left := self._end - time.monotonic()) <= 0:
            raise self.expired
        return left


@dataclass(frozen=True)
class Counterexample:
    """`values` has the inputs of a sum, or for a handshake each port's value cycle by cycle."""

    description: str
    values: dict[str, Any]

    def __str__(self) -> str:
        lines = (f"  {name} = {value}" for name, value in self.values.items())
        return "\n".join([self.description, *lines])


@dataclass(frozen=True)
class Proof:
    """`scope` says what a proof covers, and `reason` why one is unproved."""

    name: str
    scope: str
    status: Status
    seconds: float
    counterexample: Counterexample | None = None
    reason: str | None = None


@dataclass(frozen=True)
class FormalCheck:
    """The outcome of `prove`. `configuration` is the hash in the top level's Verilog."""

    yosys: str
    configuration: str
    proofs: tuple[Proof, ...]

    @property
    def passed(self) -> bool:
        """Only if everything was proved: a time-out has not passed."""
        return 0 < self.count("proved") == len(self.proofs)

    def count(self, status: Status) -> int:
        return sum(proof.status == status for proof in self.proofs)

    def to_dict(self) -> dict[str, Any]:
        """The keys of a simulated check count the proofs that ended, and those that failed."""
        return {
            "simulator": f"yosys {self.yosys}",
            "compared": self.count("proved") + self.count("refuted"),
            "mismatches": self.count("refuted"),
            "unproved": self.count("unproved"),
            "passed": self.passed,
            "configuration": self.configuration,
            "proofs": [asdict(proof) for proof in self.proofs],
        }

    def __str__(self) -> str:
        rows = [(p.status, p.name, p.scope, f"{p.seconds:.1f} s") for p in self.proofs]
        lines = [tabulate(rows, tablefmt="plain", colalign=("left", "left", "left", "right"))]
        for proof in self.proofs:
            if proof.status != "proved":
                lines.append(f"\n{proof.name}: {proof.counterexample or proof.reason}")
        failure = "FAIL" if self.count("refuted") else "UNPROVED"
        verdict = "PASS" if self.passed else failure
        lines.append(
            f"\n{verdict}: {self.count('proved')} of {len(self.proofs)} proved by Yosys "
            f"{self.yosys} (configuration {self.configuration})"
        )
        return "\n".join(lines)

    __repr__ = __str__
