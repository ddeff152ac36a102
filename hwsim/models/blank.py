"""A tensor's shape without its values, so that a network can be wired without PyTorch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


class Blank:
    """It has those of a tensor's methods that the families use, and takes no memory."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> "Blank":
        return Blank(*np.broadcast_to(0, self.shape)[rows].shape)

    def __add__(self, other: Any) -> "Blank":
        return self

    def __mul__(self, other: Any) -> "Blank":
        return self

    def numel(self) -> int:
        return math.prod(max(size, 0) for size in self.shape)

    def new_zeros(self, *shape: int) -> "Blank":
        return Blank(*shape)

    def t(self) -> "Blank":
        return Blank(*reversed(self.shape))

    def contiguous(self) -> "Blank":
        return self

    def chunk(self, parts: int) -> list["Blank"]:
        return [Blank(len(self) // parts, *self.shape[1:]) for _ in range(parts)]


def blank_layers(shapes: Mapping[str, tuple[int, ...]], *, bias: bool) -> dict[str, Blank]:
    """The `weight` of each named layer, and perhaps a `bias` for each of its rows."""
    blanks = {}
    for module, shape in shapes.items():
        blanks[f"{module}.weight"] = Blank(*shape)
        if bias:
            blanks[f"{module}.bias"] = Blank(shape[0])
    return blanks
