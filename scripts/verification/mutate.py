"""Plants seeded single faults in the array and the units, and counts those that are caught.

    python scripts/verification/mutate.py --seed 3 --out reports/verification

It exits with 1 if the benches catch under 95% of the faults that are not proved to be equivalent.
Verdicts are cached, so a run that was stopped resumes.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from equivalence import proved_equivalent
from faults import Fault, all_faults
from tabulate import tabulate

from hwsim import progress
from hwsim.cache import cached_json, fingerprint
from hwsim.circuit.top_level import UNITS, Circuit, make_circuit, with_unit
from hwsim.design import Design
from hwsim.eda.simulators import Bench, require_simulator
from hwsim.eda.sources import Sources
from hwsim.verification.stimulus.bench_vectors import make_vectors
from hwsim_rtl.arithmetic import ceil_div

FORMAT = 1
TARGET = 0.95
# Every unit at its default widths, in a small shape. Of the rounding modes, this has most logic.
SETTINGS = {"array": "6x3", "block_rows": 8, "rounding": "half_even"}
SETTINGS |= {"table_index_bits": 4, "activation_table_bits": 4, "max_dot_length": 512}
SETTINGS |= {"bus_bits": 64, "sram_kib": 8, "dram_latency_cycles": 3}
OUTCOMES = ("caught", "proved equivalent", "missed")


@dataclass(frozen=True)
class Trial:
    top: str
    fault: Fault
    outcome: str


@cache
def circuit_of(top: str) -> Circuit:
    return make_circuit(with_unit(Design().with_settings(SETTINGS), top), top)


def sample(seed: int, in_units: int) -> Iterator[tuple[str, Fault]]:
    """Each unit's share is in proportion to the faults that it could have, rounded up."""
    rng = random.Random(seed)
    possible = {top: all_faults(circuit_of(top).text, rng) for top in ("array", *UNITS)}
    total = sum(map(len, possible.values()))
    for top, faults in possible.items():
        share = min(ceil_div(in_units * len(faults), total), len(faults))
        yield from ((top, fault) for fault in rng.sample(faults, share))


@cache
def benches(top: str) -> Callable[[str], bool]:
    """Whether Verilog passes `hwsim verify`."""
    circuit, simulator = circuit_of(top), require_simulator("icarus")
    vectors = make_vectors(circuit, None, seed=0)

    def simulate(verilog: str) -> bool:
        return not Bench(simulator, Sources(verilog), circuit.module).run(vectors)["mismatches"]

    def passes(verilog: str) -> bool:
        return cached_json("mutation", fingerprint(SETTINGS, verilog), lambda: simulate(verilog))

    if not passes(circuit.text):
        sys.exit(f"the {top} fails with no fault planted")
    return passes


def judge(top: str, fault: Fault, seconds: float) -> Trial:
    """A fault that does not compile is an error here, and never a catch."""
    circuit = circuit_of(top)
    faulty = fault.planted(circuit.text)
    if not benches(top)(faulty):
        return Trial(top, fault, "caught")
    proved = proved_equivalent(circuit, faulty, seconds)
    return Trial(top, fault, "proved equivalent" if proved else "missed")


def score(trials: Sequence[Trial]) -> float:
    """The share that was caught of the faults that are not proved to be equivalent."""
    caught, missed = (sum(t.outcome == each for t in trials) for each in ("caught", "missed"))
    return caught / max(caught + missed, 1)


def summary(trials: Sequence[Trial]) -> str:
    tops = dict.fromkeys(trial.top for trial in trials)
    groups = {f"`{top}`": [trial for trial in trials if trial.top == top] for top in tops}
    rows = [
        (name, len(group), *(sum(t.outcome == o for t in group) for o in OUTCOMES), score(group))
        for name, group in (groups | {"**All**": trials}).items()
    ]
    headers = ("Where", "Planted", *map(str.capitalize, OUTCOMES), "Score")
    return tabulate(rows, headers, "pipe", floatfmt=".1%")


def page(trials: Sequence[Trial], command: str) -> str:
    def code(line: str) -> str:
        return f"`{line.strip()}`".replace("|", r"\|")

    parts = ["# Mutation run", f"```sh\n{command}\n```", summary(trials)]
    for outcome in reversed(OUTCOMES[1:]):
        rows = [
            (f"`{t.top}`", t.fault.line, code(t.fault.before), code(t.fault.after))
            for t in trials
            if t.outcome == outcome
        ]
        if rows:
            table = tabulate(rows, ("Top", "Line", "Was", "Fault"), "pipe")
            parts += [f"## {outcome.capitalize()}", table]
    return "\n\n".join(parts) + "\n"


def save(trials: Sequence[Trial], arguments: argparse.Namespace) -> None:
    options = {key: getattr(arguments, key) for key in ("seed", "faults")}
    flags = " ".join(f"--{key} {value}" for key, value in options.items())
    record = {
        "format": FORMAT,
        **options,
        "settings": SETTINGS,
        "verilog": {t.top: fingerprint(circuit_of(t.top).text)[:16] for t in trials},
        "score": score(trials),
        "trials": [asdict(trial) for trial in trials],
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, text in (
        ("mutation.json", json.dumps(record, indent=1) + "\n"),
        ("mutation.md", page(trials, f"python scripts/verification/mutate.py {flags} --out DIR")),
    ):
        (arguments.out / name).write_text(text, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0, help="chooses the faults")
    parser.add_argument("--faults", type=int, default=100, help="at least so many in the units")
    parser.add_argument("--time-limit", type=float, default=30, help="seconds for each proof")
    parser.add_argument("--out", type=Path, help="a folder for mutation.md and mutation.json")
    arguments = parser.parse_args()
    chosen = sample(arguments.seed, arguments.faults)
    trials = []
    for top, fault in progress.track(chosen, "planting", " faults"):
        trials.append(trial := judge(top, fault, arguments.time_limit))
        if trial.outcome != "caught":
            progress.note(f"{trial.outcome}: {top}, line {fault.line}: {fault.after.strip()}")
    if arguments.out:
        save(trials, arguments)
    print(summary(trials))
    return int(score(trials) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
