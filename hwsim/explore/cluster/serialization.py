"""A runner as bytes, from which another machine rebuilds one that gives the same results."""

import pickle
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from hwsim.cache import fingerprint
from hwsim.explore.runner import Runner
from hwsim.files import atomic_write

# The widest vector register, in bytes.
_ALIGNMENT = 64


def pack(runner: Runner) -> bytes:
    """The model, and the texts that it is quantized on."""
    learning = runner.learning
    paths = [runner.calibration, *(learning.text + learning.targets if learning else ())]
    texts = {path: Path(path).read_bytes() for path in paths if path is not None}
    packed = BytesIO()
    _Pickler(packed).dump((runner.model, runner.calibration, learning, texts))
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> Runner:
    """The texts are written into `folder`."""
    model, calibration, learning, texts = pickle.loads(packed)
    here = {}
    for path, content in texts.items():
        # A checkpoint records the names of these files.
        here[path] = folder / fingerprint(content)[:32] / Path(path).name
        with atomic_write(here[path]) as draft:
            draft.write_bytes(content)
    if learning:
        text, targets = (tuple(map(here.get, paths)) for paths in (learning.text, learning.targets))
        learning = replace(learning, text=text, targets=targets)
    return Runner(model, here.get(calibration), learning)


class _Pickler(pickle.Pickler):
    """Keeps one copy of the memory that tensors share, and keeps its alignment.

    Weights that are mapped from a file lie at any address, and the order in which BLAS sums depends
    on that. A copy at a round address would calibrate to a slightly different checkpoint.
    """

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            layout = (value.storage_offset(), tuple(value.shape), value.stride())
            return _tensor, (value.untyped_storage(), value.dtype, *layout)
        if isinstance(value, torch.UntypedStorage):
            content = _tensor(value, torch.uint8).numpy().data
            return _storage, (pickle.PickleBuffer(content), value.data_ptr() % _ALIGNMENT)
        return NotImplemented


def _tensor(storage: torch.UntypedStorage, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype).set_(storage, *layout)


def _storage(content: bytearray, misalignment: int) -> torch.UntypedStorage:
    room = torch.empty(len(content) + _ALIGNMENT, dtype=torch.uint8)
    start = (misalignment - room.data_ptr()) % _ALIGNMENT
    placed = room.numpy()[start : start + len(content)]
    placed[:] = memoryview(content)
    return torch.from_numpy(placed).untyped_storage()
