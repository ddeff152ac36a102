"""reports/runs.json, which says on what code each step last ran."""

import json
import subprocess
import sys
from typing import Any

from pages import REPORTS, ROOT, Step

from hwsim.cache import fingerprint

RUNS = REPORTS / "runs.json"


def read_runs() -> dict[str, dict[str, Any]]:
    return dict(json.loads(RUNS.read_text(encoding="utf-8")))


def code_digest() -> str:
    """That of hwsim's cache. A new process reads the sources again, which a step may change."""
    program = "from hwsim.cache import code_digest; print(code_digest())"
    return subprocess.check_output([sys.executable, "-c", program], text=True)


def commit() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def inputs_digest(step: Step) -> str:
    """A hash of the step's commands, hwsim's sources and its libraries' versions."""
    return fingerprint(code_digest(), step.commands)[:16]


def is_current(step: Step) -> bool:
    return read_runs().get(step.name, {}).get("inputs") == inputs_digest(step)


def record(step: Step, cpu_seconds: float) -> None:
    run = {"inputs": inputs_digest(step), "commit": commit(), "cpu_seconds": round(cpu_seconds)}
    runs = read_runs() | {step.name: run}
    RUNS.write_text(json.dumps(runs, indent=2, sort_keys=True) + "\n", encoding="utf-8")
