"""Turns drafts into instructions: it gives them their addresses, and says what each waits for."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

from hwsim.compiler.assembler import Assembler, Draft, Place, Value, plus
from hwsim.compiler.memory_map import Region
from hwsim_rtl import isa
from hwsim_rtl.accelerator.config import BANKS, WINDOW_INSTRUCTIONS, AcceleratorConfig
from hwsim_rtl.isa import Engine, Space

_TABLES = {"softmax": Space.EXPONENTIALS, "activate": Space.SEGMENTS}
_ALSO_WRITTEN = {("range", "row_scales"), ("softmax", "row_scales"), ("softmax", "second")}
_IN_SRAM = {"address": "from_sram", "target": "to_sram"}


class Instruction(NamedTuple):
    """`label` is the name of the operation that it serves."""

    name: str
    fields: isa.Values
    label: str


@dataclass(frozen=True)
class Program:
    name: str
    address: int
    instructions: tuple[Instruction, ...]


def link(name: str, a: Assembler, config: AcceleratorConfig) -> Program:
    """Every region must have its place by now."""
    instructions = (
        Instruction(draft.name, {**_resolved(draft), "wait": wait.value}, draft.label)
        for draft, wait in zip(a.drafts, _waits(a, config), strict=True)
    )
    return Program(name, a.address, tuple(instructions))


def _resolved(draft: Draft) -> dict[str, Value]:
    fields: dict[str, Value] = {}
    for key, value in draft.fields.items():
        if not isinstance(value, Place):
            fields[key] = value
        elif not isinstance(value.memory, Region):
            fields[key] = value.value
        else:
            fields[key] = plus(value.value, value.memory.address)
            if value.memory.on_chip:
                fields[_IN_SRAM[key]] = 1
    if "from_sram" not in fields:
        fields.pop("wide", None)
    return fields


class Port(NamedTuple):
    """The read ports or the write ports of a memory's banks."""

    memory: Hashable
    writes: bool


class Access(NamedTuple):
    memory: Hashable
    words: range
    writes: bool


def accesses(draft: Draft, config: AcceleratorConfig) -> Iterator[Access]:
    """All that an instruction may touch. A bank's port counts as a word that its user writes."""
    if draft.name in _TABLES:
        yield Access(_TABLES[draft.name], range(1), writes=False)
    if draft.fields.get("track_peaks") or draft.fields.get("known_peaks"):
        yield Access("peaks", range(1), writes=draft.name != "range")
    if draft.name in ("logits", "argmax"):
        yield Access("winners", range(1), writes=True)
    depths: dict[Hashable, int] = {
        Space.VECTORS: config.vector_depth,
        Space.OPERANDS: config.operand_depth,
    }
    for key, place in draft.fields.items():
        # No program writes a constant.
        if not isinstance(place, Place) or getattr(place.memory, "content", None):
            continue
        writes = key in ("destination", "target") or (draft.name, key) in _ALSO_WRITTEN
        memory, spans = place.memory, [place.words]
        if memory is Space.LOGITS:
            memory, offsets = (
                Space.VECTORS,
                range(0, BANKS * config.vector_depth, config.vector_depth),
            )
            spans = [range(place.words.start + at, place.words.stop + at) for at in offsets]
        for words in spans:
            yield Access(memory, words, writes)
            if memory in depths:
                banks = range(words[0] // depths[memory], words[-1] // depths[memory] + 1)
                yield Access(Port(memory, writes), banks, writes=True)


def collide(earlier: Sequence[Access], later: Sequence[Access]) -> bool:
    return any(
        (a.writes or b.writes)
        and a.memory == b.memory
        and a.words.start < b.words.stop
        and b.words.start < a.words.stop
        for a in earlier
        for b in later
    )


def _waits(a: Assembler, config: AcceleratorConfig) -> Iterator[Engine]:
    """An instruction waits for each other engine whose latest instruction it may collide with.

    A loop waits on behalf of its body, and its last instruction for the body's engines. So does the
    first instruction of each turn that needs an engine. A turn's time then does not depend on what
    came before, and the cycle model can add turns up.
    """
    touches = [list(accesses(draft, config)) for draft in a.drafts]
    engines = [isa.OPCODES[draft.name].engines for draft in a.drafts]
    under_way: dict[Engine, list[Access]] = {}
    barriers: dict[int, Engine] = defaultdict(lambda: Engine(0))
    for n, draft in enumerate(a.drafts):
        wait, touched = barriers[n], touches[n]
        if draft.name == "loop":
            body = range(n + 1, a.number_at(draft.fields["address"]) + 1)
            refills = Engine.STREAM if len(body) > WINDOW_INSTRUCTIONS else Engine(0)
            wait = reduce(or_, (engines[each] for each in body), refills)
            touched = [access for each in body for access in touches[each]]
            barriers[body[-1]] = wait
            if a.drafts[body[-1]].name != "repeat":
                barriers[next(each for each in body if engines[each])] = wait
        for engine, earlier in list(under_way.items()):
            if engine not in wait | engines[n] and collide(earlier, touched):
                wait |= engine
            if engine in wait | engines[n]:
                del under_way[engine]
        under_way |= dict.fromkeys(engines[n], touches[n])
        yield wait
