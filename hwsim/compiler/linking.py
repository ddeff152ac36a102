"""Turns drafts into instructions: it gives them their addresses, and says what each waits for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from hwsim.compiler.assembler import Assembler, Draft, Place, plus
from hwsim.compiler.footprints import Footprint, Footprints, union
from hwsim.compiler.memory_map import Region
from hwsim_rtl import isa
from hwsim_rtl.accelerator.config import WINDOW_INSTRUCTIONS, AcceleratorConfig
from hwsim_rtl.isa import Engine

# Flags are slow to combine, so a set of engines is held as a plain integer.
ENGINES_OF = {name: opcode.engines.value for name, opcode in isa.OPCODES.items()}
ENGINE_SETS = [tuple(Engine(each)) for each in range(1 << len(Engine))]
BITS_OF = [[engine.value for engine in each] for each in ENGINE_SETS]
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
        Instruction(draft.name, _resolved(draft, wait), draft.label)
        for draft, wait in zip(a.drafts, _waits(a, config), strict=True)
    )
    return Program(name, a.address, tuple(instructions))


def _resolved(draft: Draft, wait: int) -> isa.Values:
    fields: dict[str, Any] = {**draft.fields, "wait": wait}
    for key, place in draft.fields.items():
        if type(place) is Place:
            fields[key] = place.value
            if isinstance(place.memory, Region):
                fields[key] = plus(place.value, place.memory.address)
                if place.memory.on_chip:
                    fields[_IN_SRAM[key]] = 1
    if "from_sram" not in fields:
        fields.pop("wide", None)
    return fields


def _waits(a: Assembler, config: AcceleratorConfig) -> Iterator[int]:
    """An instruction waits for each other engine whose latest instruction it may collide with.

    A loop waits on behalf of its body, and its last instruction for the body's engines. So does the
    first instruction of each turn that needs an engine. A turn's time then does not depend on what
    came before, and the cycle model can add turns up.
    """
    touches = list(map(Footprints(config).of, a.drafts))
    engines = [ENGINES_OF[draft.name] for draft in a.drafts]
    under_way: dict[int, Footprint] = {}
    barriers: dict[int, int] = {}
    for n, draft in enumerate(a.drafts):
        wait, touched = barriers.get(n, 0), touches[n]
        if draft.name == "loop":
            body = range(n + 1, a.number_at(draft.fields["address"]) + 1)
            refills = Engine.STREAM.value if len(body) > WINDOW_INSTRUCTIONS else 0
            wait = reduce(or_, engines[body.start : body.stop], refills)
            touched = union(touches[body.start : body.stop])
            barriers[body[-1]] = wait
            if a.drafts[body[-1]].name != "repeat":
                barriers[next(each for each in body if engines[each])] = wait
        for engine, earlier in under_way.items():
            if not engine & engines[n] and earlier.collides(touched):
                wait |= engine
        for engine in BITS_OF[wait]:
            under_way.pop(engine, None)
        for engine in BITS_OF[engines[n]]:
            under_way[engine] = touches[n]
        yield wait
