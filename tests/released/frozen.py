"""Where the release's files are, and how they are compared with today's."""

import json
import tarfile
from pathlib import Path

RELEASED = Path(__file__).parent


def stored(name):
    return json.loads((RELEASED / name).read_bytes())


def unpack_folders(place):
    with tarfile.open(RELEASED / "folders.tar.xz") as archive:
        archive.extractall(place, filter="data")
    return place


def lost_keys(old, new, path=""):
    """The keys of an old record that a new one lacks, or whose kind of value it changed."""
    if isinstance(old, list) and isinstance(new, list):
        return lost_keys(old[0], new[0], path) if old and new else []
    if isinstance(old, dict) and isinstance(new, dict):
        lost = [f"{path}{key}" for key in old if key not in new]
        for key in old.keys() & new.keys():
            lost += lost_keys(old[key], new[key], f"{path}{key}.")
        return lost
    if old is None or new is None or {type(old), type(new)} <= {int, float}:
        return []
    return [] if type(old) is type(new) else [path]


def holds(new, old):
    """Whether every value of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
