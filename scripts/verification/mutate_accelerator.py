"""Plants seeded single faults in the accelerator's own modules, and counts those that are caught.

    python scripts/verification/mutate_accelerator.py --seed 2 --faults 80 --out DIR

The checks are those of the test suite, in tests/accelerator_checks. It exits with 1 if they catch
under 95% of the faults that are not proved to be equivalent. Verdicts are cached.
"""

import argparse
import json
import os
import random
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fault_selector import with_selector
from faults import Fault, all_faults
from local_proof import Prover
from tabulate import tabulate

from hwsim import progress
from hwsim.backends.rtl.harness import build_harness
from hwsim.cache import cached_json, fingerprint
from hwsim.circuit.top_level import UNITS
from hwsim.errors import AcceleratorError

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.accelerator_checks import catalogue
from tests.accelerator_checks.catalogue import CHECKS, SETTINGS, circuit

FORMAT = 1
TARGET = 0.95
OUTCOMES = ("caught", "proved equivalent", "missed")
_UNIT_MODULE = re.compile(rf"_(array|column|repeater|ram|{'|'.join(UNITS)})(_|$)")
_VARIABLE = "HWSIM_FAULT"
_SELECTOR = f' reg [31:0] fault; initial fault = $c32("atoi(getenv(\\"{_VARIABLE}\\"))");'


@dataclass(frozen=True)
class Trial:
    """`check` is the first that failed."""

    fault: Fault
    outcome: str
    check: str | None = None


def own_faults(rng: random.Random) -> list[Fault]:
    """All but those in the array, the units and the memories' models."""
    return [f for f in all_faults(circuit().text, rng) if not _UNIT_MODULE.search(f.module)]


def first_failure(harness: Path, number: int) -> str | None:
    """The first check that fault `number` fails. A harness that dies is an error, not a catch."""
    os.environ[_VARIABLE] = str(number)
    for name, check in CHECKS.items():
        try:
            check.run(harness)
        except (AssertionError, AcceleratorError):
            return name
    return None


def judge(faults: Sequence[Fault], seconds: float) -> list[Trial]:
    harness = build_harness(with_selector(circuit().text, faults, _SELECTOR), circuit().module, 1)
    if failed := first_failure(harness, 0):
        sys.exit(f"with no fault planted, the accelerator fails the check {failed!r}")
    numbered = progress.track(list(enumerate(faults, start=1)), "planting", " faults")
    checks = [path.read_bytes() for path in sorted(Path(catalogue.__file__).parent.glob("*.py"))]
    failures = {
        fault: cached_json(
            "mutation",
            fingerprint(harness.name, number, *checks),
            lambda number=number: {"check": first_failure(harness, number)},
        )["check"]
        for number, fault in numbered
    }
    progress.note(f"the checks caught {sum(map(bool, failures.values()))} of {len(faults)}")
    proved = []
    if survivors := [fault for fault in faults if not failures[fault]]:
        prover = Prover(circuit(), survivors)
        tried = progress.track(survivors, "proving", " faults")
        proved = [fault for fault in tried if prover.proves(fault, seconds)]
    return [
        Trial(fault, "caught" if check else OUTCOMES[1] if fault in proved else "missed", check)
        for fault, check in failures.items()
    ]


def score(trials: Sequence[Trial]) -> float:
    """The share that was caught of the faults that are not proved to be equivalent."""
    counts = Counter(trial.outcome for trial in trials)
    return counts["caught"] / max(counts["caught"] + counts["missed"], 1)


def _place(fault: Fault) -> str:
    return f"`{fault.module.partition('_core_')[2] or 'top'}`"


def summary(trials: Sequence[Trial]) -> str:
    places = sorted({_place(trial.fault) for trial in trials})
    groups = {place: [t for t in trials if _place(t.fault) == place] for place in places}
    rows = [
        (name, len(group), *(sum(t.outcome == outcome for t in group) for outcome in OUTCOMES))
        for name, group in (groups | {"**All**": trials}).items()
    ]
    table = tabulate(rows, ("Module", "Planted", *map(str.capitalize, OUTCOMES)), "pipe")
    return (
        f"{table}\n\nOf the faults that are not proved equivalent, {score(trials):.1%} are caught."
    )


def page(trials: Sequence[Trial], command: str) -> str:
    def code(line: str) -> str:
        return f"`{line.strip()}`".replace("|", r"\|")

    catches = Counter(trial.check for trial in trials if trial.check)
    parts = ["# Mutation run on the accelerator", f"```sh\n{command}\n```", summary(trials)]
    parts += ["## Caught", "The checks run in this order, and the first to fail gets the catch."]
    rows = [(name, catches[name]) for name in CHECKS if name in catches]
    parts.append(tabulate(rows, ("Check", "Faults"), "pipe"))
    for outcome in reversed(OUTCOMES[1:]):
        if faults := [trial.fault for trial in trials if trial.outcome == outcome]:
            lines = [(_place(f), f.line, code(f.before), code(f.after)) for f in faults]
            table = tabulate(lines, ("Module", "Line", "Was", "Fault"), "pipe")
            parts += [f"## {outcome.capitalize()}", table]
    return "\n\n".join(parts) + "\n"


def save(trials: Sequence[Trial], arguments: argparse.Namespace) -> None:
    options = {key: getattr(arguments, key) for key in ("seed", "faults", "time_limit")}
    record = {"format": FORMAT, **options, "settings": SETTINGS}
    record |= {"verilog": fingerprint(circuit().text)[:16], "score": score(trials)}
    record["trials"] = [asdict(trial) for trial in trials]
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in options.items())
    command = f"python scripts/verification/mutate_accelerator.py {flags} --out DIR"
    arguments.out.mkdir(parents=True, exist_ok=True)
    for suffix, text in (
        ("json", json.dumps(record, indent=1) + "\n"),
        ("md", page(trials, command)),
    ):
        (arguments.out / f"accelerator-mutation.{suffix}").write_text(text, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0, help="chooses the faults")
    parser.add_argument("--faults", type=int, default=100, help="how many to plant")
    parser.add_argument("--time-limit", type=int, default=25, help="seconds for each proof")
    parser.add_argument("--out", type=Path, help="a folder for accelerator-mutation.md and .json")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    trials = judge(rng.sample(own_faults(rng), arguments.faults), arguments.time_limit)
    if arguments.out:
        save(trials, arguments)
    print(summary(trials))
    return int(score(trials) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
