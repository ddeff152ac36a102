import os
import re
import resource
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

import hwsim
import hwsim_golden
import hwsim_rtl
from hwsim import cache
from hwsim.cache import cached_json
from hwsim.cli import main
from hwsim.files import MIB, atomic_write

# Waits for the word to start, asks for the same entries as its rivals, and says which it made.
RIVAL = """
import sys, time
from hwsim.cache import cached_json

def make(number):
    print(number)
    time.sleep(0.005)
    return [number] * 5000

print("ready", flush=True)
sys.stdin.read()
for number in range(20):
    assert cached_json("race", str(number), lambda: make(number)) == [number] * 5000
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HWSIM_CACHE", str(tmp_path / "cache"))


def test_runs_that_share_a_cache_make_each_entry_once_and_read_it_whole():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", RIVAL]
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        assert first.stdout.readline() == second.stdout.readline() == "ready\n"
        first.stdin.close()
        second.stdin.close()
        made = first.stdout.read().split() + second.stdout.read().split()
    assert (first.returncode, second.returncode) == (0, 0)
    assert sorted(map(int, made)) == list(range(20))


@pytest.mark.parametrize(
    "write",
    [
        lambda draft: draft.write_bytes(bytes(2**25)),
        lambda draft: save_file({"x": np.zeros(2**25, np.int8)}, draft),
    ],
)
def test_a_write_that_finds_no_room_keeps_the_old_file_and_names_it(write, tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as failure, atomic_write(path) as draft:
            write(draft)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.filename == str(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


def store(key, size=100):
    return cache.cached_file("kind", key, ".bin", lambda path: path.write_bytes(b"x" * size))


@pytest.mark.parametrize("damaged", [b"", b"x" * 99, b"x" * 50 + b"y" + b"x" * 49])
def test_a_damaged_entry_is_made_again(damaged):
    store("key").write_bytes(damaged)
    assert store("key").read_bytes() == b"x" * 100


@pytest.mark.parametrize("suffix", [None, ".crc32"])
def test_an_entry_that_cannot_be_read_is_made_again(suffix):
    path = store("key")
    path = path.with_suffix(suffix or path.suffix)
    path.unlink()
    path.symlink_to(path)  # Unlike a lack of rights, a loop stops root too.
    assert store("key").read_bytes() == b"x" * 100


def test_an_entry_of_other_code_is_not_used(tmp_path):
    for package in (hwsim, hwsim_golden, hwsim_rtl):
        shutil.copytree(package.__path__[0], tmp_path / package.__name__)

    def cached(value):
        program = f"from hwsim.cache import *; print(cached_json('kind', 'key', lambda: {value}))"
        return int(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))

    assert (cached(1), cached(2)) == (1, 1)
    with next((tmp_path / "hwsim_rtl").rglob("timing.py")).open("a") as cycle_model:
        cycle_model.write("LATENCY = 3\n")
    assert cached(3) == 3


def test_the_entries_that_were_unused_for_longest_go_at_the_limit(monkeypatch):
    monkeypatch.setenv("HWSIM_CACHE_GB", "0.007")
    paths = [store(key, 2 * MIB) for key in "abc"]
    for age, path in enumerate(reversed(paths), start=100):
        os.utime(path, (age, time.time() - age))
    store("a", 2 * MIB)
    store("d", 2 * MIB)
    assert [path.exists() for path in paths] == [True, False, True]


def test_the_command_shows_the_cache_and_clears_only_what_is_ours(capsys):
    entry = store("key", 2_000_000)
    theirs = [entry.with_name("notes.txt"), cache.cache_folder() / "a" / "b" / entry.name]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert main(["cache"]) == 0
    assert re.search(r"kind +1 +2.0", capsys.readouterr().out)
    assert main(["cache", "--clear"]) == 0
    assert {path for path in cache.cache_folder().rglob("*") if path.is_file()} == set(theirs)


def test_entries_move_from_one_cache_to_another(tmp_path):
    with cache.cache_in(tmp_path / "far") as used:
        cached_json("kind", "key", lambda: 7)
    with pytest.raises(cache.NotCachedError), cache.reading_only():
        cached_json("kind", "key", lambda: 8)
    [entry] = used
    cache.add_to_cache(entry.relative_to(tmp_path / "far").as_posix(), entry.read_bytes())
    with cache.reading_only():
        assert cached_json("kind", "key", lambda: 8) == 7
