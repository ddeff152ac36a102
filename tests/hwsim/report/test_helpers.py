"""Figures are shared out among processes."""

import os
import time
from functools import partial
from pathlib import Path

import pytest

from hwsim.errors import CrashError
from hwsim.report import figures
from hwsim.report.figures.helpers import shared_out
from hwsim.results.folder import read_results


def with_a_helper(work, names):
    """This process holds the first name until a helper has taken the last."""
    return dict(shared_out(partial(taking_turns, os.getpid(), work, *names), names, helpers=1))


def taking_turns(first_process, work, first, marker, name):
    if os.getpid() != first_process:
        Path(marker).touch()
    while not Path(marker).exists():
        time.sleep(0.01)
    return os.getpid(), work()


def memory_figure():
    return figures._draw_named(read_results(Path(__file__).with_name("format-1.json")), "memory")


def fail_in_another_process(process):
    if os.getpid() != process:
        raise ValueError("no ink")


def test_a_helper_draws_the_same_bytes(tmp_path):
    done = with_a_helper(memory_figure, ["first", str(tmp_path / "taken")])
    (one, here), (other, there) = done.values()
    assert one != other and here.files.keys() == {"png", "svg", "pdf"}
    assert here == there


def test_a_helper_that_fails_is_reported(tmp_path):
    with pytest.raises(CrashError, match="ValueError: no ink"):
        with_a_helper(partial(fail_in_another_process, os.getpid()), ["a", str(tmp_path / "b")])


def test_a_helper_that_starts_too_late_is_not_waited_for():
    assert dict(shared_out(str.upper, ["a", "b"], helpers=1)) == {"a": "A", "b": "B"}
