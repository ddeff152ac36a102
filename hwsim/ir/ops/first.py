"""Keeps the first row of a sequence, from which a classifier takes its label."""

from dataclasses import dataclass

from hwsim.ir.ops.base import Moving


@dataclass(frozen=True, eq=False)
class First(Moving):
    kind = "first"
