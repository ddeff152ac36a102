import resource
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from hwsim import storage
from hwsim.storage import cached_json, replacing

# Waits for the word to start, asks for the same entries as its rivals, and says which it made.
RIVAL = """
import sys, time
from hwsim.storage import cached_json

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
        with pytest.raises(OSError, match="too large") as failure, replacing(path) as draft:
            write(draft)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.filename == str(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


def test_an_entry_that_was_cut_short_is_made_again(tmp_path):
    cached_json("kind", "key", lambda: [1, 2, 3])
    [entry] = tmp_path.rglob("key.json")
    entry.write_text("[1, 2")
    assert cached_json("kind", "key", lambda: [1, 2, 3]) == [1, 2, 3]


def test_entries_move_from_one_cache_to_another(tmp_path):
    with storage.cache_in(tmp_path / "far") as used:
        cached_json("kind", "key", lambda: 7)
    with pytest.raises(storage.NotCachedError), storage.reading_only():
        cached_json("kind", "key", lambda: 8)
    [entry] = used
    storage.add_to_cache(entry.relative_to(tmp_path / "far").as_posix(), entry.read_bytes())
    with storage.reading_only():
        assert cached_json("kind", "key", lambda: 8) == 7
