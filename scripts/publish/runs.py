"""reports/runs.json, which says on what code each step last ran."""

import json
import subprocess
from typing import Any

from pages import REPORTS, ROOT, Step

from hwsim.cache import fingerprint

RUNS = REPORTS / "runs.json"
CODE = ("hwsim", "rtl", "golden", "constraints.txt")
# These are results: the step `characterise` writes them, and no step is costed with them.
CHARACTERIZED = ("hwsim/cost/technologies/sky130.toml", "hwsim/cost/technologies/asap7.toml")


def read_runs() -> dict[str, dict[str, Any]]:
    return dict(json.loads(RUNS.read_text(encoding="utf-8")))


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


def code_digest() -> str:
    """A hash of hwsim's sources and of its libraries' pinned versions."""
    names = git("ls-files", "--cached", "--others", "--exclude-standard", *CODE).splitlines()
    paths = [ROOT / name for name in sorted(names) if name not in CHARACTERIZED]
    return fingerprint(*(path.read_bytes() for path in paths if path.exists()))


def commit() -> str:
    return git("rev-parse", "--short", "HEAD")


def inputs_digest(step: Step) -> str:
    return fingerprint(code_digest(), step.commands)[:16]


def is_current(step: Step) -> bool:
    return read_runs().get(step.name, {}).get("inputs") == inputs_digest(step)


def record(step: Step, cpu_seconds: float) -> None:
    run = {"inputs": inputs_digest(step), "commit": commit(), "cpu_seconds": round(cpu_seconds)}
    runs = read_runs() | {step.name: run}
    RUNS.write_text(json.dumps(runs, indent=2, sort_keys=True) + "\n", encoding="utf-8")
