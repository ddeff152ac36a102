"""Adds rows to a sequence's cache of keys or values, and yields the whole cache."""

from dataclasses import dataclass

from hwsim.ir.ops.base import Moving


@dataclass(frozen=True, eq=False)
class Append(Moving):
    kind = "append"
