"""Where a tensor's elements may lie in a dump: in order, transposed, late or early."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hwsim.ir.graph import Array
from hwsim.progress import counted
from hwsim.verification.crosscheck.dumps import Dump
from hwsim.verification.crosscheck.faults import Cause

MAX_OFFSET = 4096
_PROBES = 24
# A run of values that changes less often than this could fit in another place by chance.
_MIN_CHANGES = 4


@dataclass(frozen=True)
class Arrangement:
    """`lanes` reverses each run of that many columns. `offset` is how many values come first."""

    transposed: bool = False
    lanes: int = 1
    offset: int = 0

    def places(self, shape: tuple[int, ...], elements: Array) -> Array:
        """The places in the dump of the elements with these flat indices."""
        *_, rows, columns = shape
        row, column = np.divmod(elements % (rows * columns), columns)
        if self.transposed:
            return elements - elements % (rows * columns) + column * rows + row
        return elements + self.lanes - 1 - 2 * (column % self.lanes) + self.offset

    def causes(self, columns: int) -> list[Cause]:
        if self.transposed:
            cure = "if they are meant to, add --transposed"
            return [Cause("transposition", "the results go column by column", remedy=cure)]
        if self.lanes > 1:
            return [Cause("lane order", f"each run of {self.lanes} columns is reversed")]
        if not self.offset:
            return []
        size, when = abs(self.offset), "late" if self.offset > 0 else "early"
        rows = f" ({counted(size // columns, 'row')})" if size % columns == 0 else ""
        description = f"the results come {counted(size, 'value')}{rows} {when}"
        remedy = f"if that is the pipeline filling, add --skip {size}" if self.offset > 0 else None
        return [Cause("offset", description, remedy=remedy)]


IN_ORDER = Arrangement()


@dataclass(frozen=True)
class Fit:
    """How a tensor lies in a dump. The masks have one entry for each element."""

    columns: int
    expected: Array
    actual: Array
    wrong: Array
    unknown: Array
    missing: Array
    surplus: int

    @staticmethod
    def of(codes: Array, dump: Dump, arrangement: Arrangement = IN_ORDER) -> "Fit":
        places = arrangement.places(codes.shape, np.arange(codes.size))
        missing = (places < 0) | (places >= len(dump.values))
        places = np.where(missing, 0, places)
        actual, known = dump.values[places], dump.known[places] & ~missing
        # A memory that is larger than the tensor ends in X, or under Verilator in zeros.
        surplus = 0 if arrangement.offset else int(np.count_nonzero(dump.values[codes.size :]))
        wrong = known & (actual != codes.ravel())
        return Fit(
            codes.shape[-1], codes.ravel(), actual, wrong, ~known & ~missing, missing, surplus
        )

    @property
    def differing(self) -> Array:
        return self.wrong | self.unknown | self.missing

    @property
    def mismatches(self) -> int:
        return int(self.differing.sum()) + self.surplus

    def causes(self, arrangement: Arrangement) -> list[Cause]:
        """What is amiss other than wrong values."""
        causes = []
        if self.unknown.any():
            description = "results are X or Z: look for a missing reset or an undriven input"
            causes.append(Cause("X values", description))
        if self.missing.sum() > abs(arrangement.offset):
            causes.append(Cause("length", "the dump ends before the tensor does"))
        if self.surplus:
            causes.append(Cause("length", "the dump goes on after the tensor's end"))
        return causes


class ArrangementFinder:
    """Finds the arrangements under which a dump holds a tensor. A few probes rule out most."""

    def __init__(self, dump: Dump, expected: Array) -> None:
        self.dump, flat = dump, expected.ravel()
        size, columns = flat.size, expected.shape[-1]
        changes = np.flatnonzero(np.diff(flat, prepend=flat[0] + 1))
        self.probes = changes[np.linspace(0, len(changes) - 1, _PROBES).astype(int)]
        lanes = {n for n in (*range(2, 65), columns) if n > 1 and columns % n == 0}
        self.orders = [IN_ORDER, Arrangement(True), *(Arrangement(lanes=n) for n in sorted(lanes))]

        near = np.arange(1, MAX_OFFSET + 1)
        late = np.union1d(np.union1d(near, near[:64] * columns), [len(dump.values) - size])
        offsets = np.stack([late, -late], axis=1)[late > 0].ravel()
        overlap = np.minimum(size, len(dump.values) - offsets) - np.maximum(-offsets, 0)
        self.offsets = offsets[2 * overlap >= size]
        places = np.vstack(
            [order.places(expected.shape, self.probes) for order in self.orders]
            + [self.offsets[:, None] + self.probes]
        )
        inside = (places >= 0) & (places < len(dump.values))
        self.found = dump.values[np.where(inside, places, 0)]
        self.blank = ~(inside & dump.known[np.where(inside, places, 0)])

    def first(self, codes: Array) -> Arrangement | None:
        """The simplest arrangement that leaves no wrong value."""
        for arrangement in self._candidates(codes):
            fit = Fit.of(codes, self.dump, arrangement)
            if not fit.wrong.any():
                changes = np.count_nonzero(np.diff(fit.actual[~fit.differing]))
                if arrangement == IN_ORDER or changes >= _MIN_CHANGES:
                    return arrangement
        return None

    def _candidates(self, codes: Array) -> Iterator[Arrangement]:
        agree = ((self.found == codes.ravel()[self.probes]) | self.blank).all(axis=1)
        agree[1:] &= ~self.blank[1:].all(axis=1)
        for n in np.flatnonzero(agree)[:64] - len(self.orders):
            yield self.orders[n] if n < 0 else Arrangement(offset=int(self.offsets[n]))
