"""Sweeps that are run again: on other threads, or after a kill or a full disk."""

import errno
import shutil
import signal
from pathlib import Path

import pytest

import hwsim
from hwsim.cache import cache_folder
from hwsim.cli import main
from hwsim.explore import rtl_check, study
from hwsim.quantization import quantizer
from hwsim.tasks.translation import task
from tests.hwsim.explore.cluster.processes import process, stalling_sweep, wait_until
from tests.hwsim.explore.sweeps import POINTS, files_of, tiny_sweep


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Leaves an unbroken run in `whole`."""
    monkeypatch.setattr(study, "render", lambda results, root: None)
    words = [*tiny_sweep(tmp_path), "--bits=3,12"]
    assert main([*words, f"--out={tmp_path / 'whole'}"]) == 0
    return [*words, f"--out={tmp_path / 'out'}"]


def record_work(monkeypatch):
    """The names of the heavy functions that run from now on, each with its point's weight bits."""
    work = []

    def watch(module, name, bits):
        function = getattr(module, name)

        def watched(*arguments, **options):
            work.append((name, bits(*arguments).weight_bits))
            return function(*arguments, **options)

        monkeypatch.setattr(module, name, watched)

    watch(quantizer, "calibrate", lambda model, numerics, examples: numerics)
    watch(task, "translate", lambda checkpoint, sentences: checkpoint.numerics)
    watch(rtl_check, "verify", lambda design: design.numerics)
    return work


def finished(out):
    return [point["name"] for point in hwsim.load_results(out)["points"]]


def test_the_threads_change_no_byte(command, tmp_path, monkeypatch):
    checks = Path(hwsim.__version__, "rtl-check")
    shutil.copytree(cache_folder() / checks, tmp_path / "cache" / checks)
    monkeypatch.setenv("HWSIM_CACHE", str(tmp_path / "cache"))
    assert main([*command, "--threads=3"]) == 0
    assert files_of(tmp_path / "out") == files_of(tmp_path / "whole")


def test_a_sweep_that_is_killed_in_mid_point_resumes(command, tmp_path, monkeypatch):
    # A new cache, in which nothing is quantized or translated yet.
    for kind in ("rtl-check", "statistics"):
        entries = Path(hwsim.__version__, kind)
        shutil.copytree(cache_folder() / entries, tmp_path / "cache" / entries)
    monkeypatch.setenv("HWSIM_CACHE", str(tmp_path / "cache"))
    with process(tmp_path, stalling_sweep, command) as sweep:
        wait_until(lambda: (tmp_path / "stalled").exists() or not sweep.is_alive())
    assert sweep.exitcode == -signal.SIGKILL
    assert finished(tmp_path / "out") == POINTS[:1]
    assert list(tmp_path.glob("cache/*/outputs/.*draft*"))

    work = record_work(monkeypatch)
    assert main(command) == 0
    assert work == [("translate", 12)]
    assert files_of(tmp_path / "out") == files_of(tmp_path / "whole")
    assert not list(tmp_path.rglob(".*draft*"))


def test_a_full_disk_loses_no_finished_point(command, tmp_path, monkeypatch, capsys):
    write_bytes = Path.write_bytes

    def full_at_the_second_point(path, content):
        if "results" in path.name and POINTS[1].encode() in content:
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full_at_the_second_point)
        assert main(command) == 2
    assert f"{tmp_path / 'out' / 'results.json'}: No space left" in capsys.readouterr().err
    assert finished(tmp_path / "out") == POINTS[:1]

    work = record_work(monkeypatch)
    assert main(command) == 0
    assert work == []
    assert files_of(tmp_path / "out") == files_of(tmp_path / "whole")
