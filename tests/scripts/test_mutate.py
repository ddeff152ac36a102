"""The mutation run tells a caught fault from a missed one, and both from an equivalent one."""

import random
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def mutate(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts" / "verification")
    return import_module("mutate")


@pytest.mark.parametrize(
    ("register", "bit", "outcome"),
    [
        ("codes_left", 0, "caught"),
        # The bench's rows are too short for this bit.
        ("codes_left", 14, "missed"),
        # The job's copy of its length is never read.
        ("current", 0, "proved equivalent"),
    ],
)
def test_outcomes_of_a_bit_that_is_stuck_low(mutate, register, bit, outcome):
    faults = mutate.all_faults(mutate.circuit_of("gather").text, random.Random(0))
    fault = next(f for f in faults if f.before.lstrip().startswith(f"{register} <="))
    fault = replace(fault, after=fault.before.replace(";", f" & ~32'd{1 << bit};"))
    assert mutate.judge("gather", fault, seconds=600).outcome == outcome


def test_only_equivalent_faults_leave_the_score(mutate):
    outcomes = ("caught", "caught", "caught", "missed", "proved equivalent")
    assert mutate.score([mutate.Trial("array", None, outcome) for outcome in outcomes]) == 0.75
