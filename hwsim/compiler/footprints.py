"""What each instruction touches, and so which two may not overlap or change places."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from hwsim.compiler.assembler import Draft, Place
from hwsim.compiler.memory_map import Region
from hwsim_rtl.accelerator.config import BANKS, AcceleratorConfig
from hwsim_rtl.isa import Operand, Space

_TABLES = {"softmax": Space.EXPONENTIALS, "activate": Space.SEGMENTS}
_WRITTEN = ("destination", "target")
_ALSO_WRITTEN = {("range", "row_scales"), ("softmax", "row_scales"), ("softmax", "second")}
_WHOLE = range(1)


class Port(NamedTuple):
    """The read ports or the write ports of a memory's banks."""

    memory: Hashable
    writes: bool


class Access(NamedTuple):
    memory: Hashable
    words: range
    writes: bool

    def collides(self, other: "Access") -> bool:
        """With another in the same memory."""
        mine, theirs = self.words, other.words
        overlaps = mine.start < theirs.stop and theirs.start < mine.stop
        return overlaps and (self.writes or other.writes)


class Footprint(NamedTuple):
    """A set of `accesses`, and the set of those that they collide with, each with a bit.

    A collision is entered only for the access that got its bit later.
    """

    accesses: int = 0
    collisions: int = 0

    def collides(self, other: "Footprint") -> bool:
        return bool(self.collisions & other.accesses or other.collisions & self.accesses)

    def without(self, accesses: int) -> "Footprint":
        return Footprint(self.accesses & ~accesses, self.collisions)


def union(footprints: Iterable[Footprint]) -> Footprint:
    accesses = collisions = 0
    for more_accesses, more_collisions in footprints:
        accesses |= more_accesses
        collisions |= more_collisions
    return Footprint(accesses, collisions)


class Footprints:
    """Gives each distinct access a bit. There are few, since layers use the same buffers."""

    def __init__(self, config: AcceleratorConfig) -> None:
        self._depths: dict[Hashable, int] = {
            Space.VECTORS: config.vector_depth,
            Space.OPERANDS: config.operand_depth,
        }
        self._bits: dict[Hashable, list[tuple[Access, int]]] = defaultdict(list)
        self._known: dict[tuple[Hashable, range, bool], Footprint] = {}
        self._next_bit = 1
        # The accesses that are to a port, and not to data.
        self.ports = 0

    def of(self, draft: Draft) -> Footprint:
        """All that an instruction may touch while it runs."""
        name, fields, _ = draft
        touched = []
        if name in _TABLES:
            touched.append(self._of(_TABLES[name], _WHOLE, False))
        if fields.get("track_peaks") or fields.get("known_peaks"):
            touched.append(self._of("peaks", _WHOLE, name != "range"))
        if name in ("logits", "argmax"):
            touched.append(self._of("winners", _WHOLE, True))
        for key, place in fields.items():
            # No program writes a constant.
            if type(place) is Place and not (type(place.memory) is Region and place.memory.content):
                writes = key in _WRITTEN or (name, key) in _ALSO_WRITTEN
                touched.append(self._of(place.memory, place.words, writes))
        return union(touched)

    def of_registers(self, draft: Draft) -> Footprint:
        """What the sequencer reads and writes as it starts an instruction."""
        values = [each.value if type(each) is Place else each for each in draft.fields.values()]
        used = [(each.register, False) for each in values if type(each) is Operand]
        if isinstance(result := draft.fields.get("result"), int):
            used.append((result, True))
        return union([self._of("registers", range(n, n + 1), writes) for n, writes in used])

    def _of(self, memory: Hashable, words: range, writes: bool) -> Footprint:
        key = memory, words, writes
        if (footprint := self._known.get(key)) is None:
            footprint = union(map(self._numbered, self._with_ports(*key)))
            self._known[key] = footprint
        return footprint

    def _with_ports(self, memory: Hashable, words: range, writes: bool) -> Iterator[Access]:
        """A bank's port counts as a word that its user writes."""
        spans = [words]
        if memory is Space.LOGITS:
            memory, depth = Space.VECTORS, self._depths[Space.VECTORS]
            spans = [range(words.start + n * depth, words.stop + n * depth) for n in range(BANKS)]
        for span in spans:
            yield Access(memory, span, writes)
            if memory in self._depths:
                depth = self._depths[memory]
                banks = range(span[0] // depth, span[-1] // depth + 1)
                yield Access(Port(memory, writes), banks, writes=True)

    def _numbered(self, access: Access) -> Footprint:
        neighbours = self._bits[access.memory]
        bit = next((bit for other, bit in neighbours if other == access), 0)
        if not bit:
            bit, self._next_bit = self._next_bit, self._next_bit << 1
            neighbours.append((access, bit))
            if isinstance(access.memory, Port):
                self.ports |= bit
        return Footprint(bit, sum(its for other, its in neighbours if access.collides(other)))
