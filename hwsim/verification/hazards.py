"""Finds instructions that could race, however long each of them takes.

It reads a run of the encoded program, and works out from the fields what each instruction touches.
It shares nothing with the part of the compiler that places the waits.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hwsim.compiler.execution import Step
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.arithmetic import CODE_BITS, ceil_div
from hwsim_rtl.isa import Engine, Space

_TABLES = {"softmax": Space.EXPONENTIALS, "activate": Space.SEGMENTS}
_PAIRED_PORTS = {
    "add": "the vectors' read ports",
    "multiply": "the vectors' read ports",
    "softmax": "the operands' write ports",
}


class Touch(NamedTuple):
    """From the first word that is touched to the last, or in packed memory the bytes."""

    memory: str
    places: range
    writes: bool = False


class Hazard(NamedTuple):
    """The instructions at two addresses may use `memory` at the same time."""

    earlier: int
    later: int
    memory: str

    def __str__(self) -> str:
        return f"{self.later:#x} does not wait for {self.earlier:#x}, which uses {self.memory}"


def find_hazards(config: AcceleratorConfig, steps: Iterable[Step]) -> Iterator[Hazard]:
    under_way: dict[Engine, tuple[int, list[Touch]]] = {}
    for address, name, fields, _ in steps:
        opcode = isa.OPCODES[name]
        for engine in Engine(fields["wait"]) | opcode.engines:
            under_way.pop(engine, None)
        if opcode.unit not in isa.UNITS or not fields["rows"]:
            continue
        touched = touches(config, name, fields)
        if not fields["same_bank"] and (memory := shared_port(name, touched)):
            yield Hazard(address, address, memory)
        for earlier, others in under_way.values():
            if memory := conflict(others, touched):
                yield Hazard(earlier, address, memory)
        under_way |= dict.fromkeys(opcode.engines, (address, touched))


def shared_port(name: str, touched: list[Touch]) -> str | None:
    """The port that an instruction's two operands, or the two halves of its result, both need."""
    ports = [each for each in touched if each.memory == _PAIRED_PORTS.get(name)]
    return conflict(ports[:1], ports[1:])


def conflict(first: Iterable[Touch], second: list[Touch]) -> str | None:
    """A memory in which one of the two writes where the other reads or writes."""
    for a in first:
        for b in second:
            overlap = max(a.places.start, b.places.start) < min(a.places.stop, b.places.stop)
            if overlap and a.memory == b.memory and (a.writes or b.writes):
                return a.memory
    return None


def touches(c: AcceleratorConfig, name: str, i: Mapping[str, int]) -> list[Touch]:
    """What an engine's instruction touches. To use a bank's port counts as writing to it."""
    touched = [*_packed(c, name, i), *_parameters(c, name, i)]
    for space, words, writes in _scratchpad(c, name, i):
        memory = f"the {space.name.lower()}"
        touched.append(Touch(memory, words, writes))
        if space in (Space.VECTORS, Space.OPERANDS):
            depth = c.vector_depth if space is Space.VECTORS else c.operand_depth
            banks = range(words.start // depth, words[-1] // depth + 1)
            touched.append(Touch(f"{memory}' {'write' if writes else 'read'} ports", banks, True))
    return touched


def _span(first: int, size: int, *loops: tuple[int, int]) -> range:
    """What `size` places cover, if they are repeated by loops with these counts and strides."""
    return range(first, first + size + sum((count - 1) * stride for count, stride in loops))


def _words(
    c: AcceleratorConfig, space: Space, first: int, columns: int, *loops: tuple[int, int]
) -> range:
    lanes, pitch = (
        (c.array.rows, c.operand_pitch) if space is Space.OPERANDS else (c.lanes, c.lanes)
    )
    last_word, lane = divmod(_span(first, 1, *loops)[-1], pitch)
    return range(first // pitch, last_word + ceil_div(lane + columns, lanes))


def _with_second(i: Mapping[str, int], key: str, is_a_pair: bool) -> list[int]:
    if not is_a_pair:
        return [i[key]]
    return [i[key], (i[key] + i["second"]) % (1 << isa.FIELDS["second"].bits)]


def _scratchpad(
    c: AcceleratorConfig, name: str, i: Mapping[str, int]
) -> Iterator[tuple[Space, range, bool]]:
    """The source, any second operand, and the destination. Exponents go with their operands."""
    has, columns, rows = isa.OPCODES[name].fields, i["columns"], i["rows"]
    found = []
    if "source" in has:
        spaces = {"matmul": Space.OPERANDS, "store": Space(i["space"]), "logits": Space.LOGITS}
        space, length = (
            spaces.get(name, Space.VECTORS),
            i["inputs"] if name == "matmul" else columns,
        )
        loops = (rows, i["source_pitch"]), (i["groups"], i["group_pitch"])
        is_a_pair = name in ("add", "multiply") or (name == "matmul" and bool(i["split"]))
        for first in _with_second(i, "source", is_a_pair):
            found.append((space, _words(c, space, first, length, *loops), False))
    if name == "rotary":
        angles = _words(c, Space.VECTORS, i["angles"], i["period"], (rows, i["period"]))
        found.append((Space.VECTORS, angles, False))
    if "destination" in has:
        space, length = (
            Space(i["space"]),
            columns * c.lanes if name == "load" and i["broadcast"] else columns,
        )
        for first in _with_second(i, "destination", name == "softmax" and bool(i["split"])):
            found.append((space, _words(c, space, first, length, (rows, i["pitch"])), True))
    for space, words, writes in found:
        if space is not Space.LOGITS:
            yield space, words, writes
            continue
        yield Space.VECTORS, words, writes
        yield (
            Space.VECTORS,
            range(words.start + c.vector_depth, words.stop + c.vector_depth),
            writes,
        )


def _parameters(c: AcceleratorConfig, name: str, i: Mapping[str, int]) -> Iterator[Touch]:
    """Each column's parameters, the row scales and the units' tables."""
    has, rows = isa.OPCODES[name].fields, i["rows"]
    if name in _TABLES:
        yield Touch(f"the {_TABLES[name].name.lower()}", range(1 << 16))
    if i["row_scaled"] or name in ("softmax", "range"):
        yield Touch("the row scales", _span(i["row_scales"], rows), writes=name != "matmul")
    if i["biased"]:
        offsets = i["reach"] + 1 if i["causal"] else 2 * i["reach"] + 1
        biases = offsets + 2 * (c.lanes - 1)
        words = _words(c, Space.VECTOR_PARAMS, i["params"], biases, (rows, i["params_pitch"]))
        yield Touch("the vector_params", words)
    elif "params" in has and name != "softmax":
        words_each = 1 if i["broadcast"] else ceil_div(i["columns"], c.lanes)
        words = _span(i["params"] // c.lanes, words_each * (rows if i["heads"] else 1))
        yield Touch("the requant_params" if name == "matmul" else "the vector_params", words)


def _packed(c: AcceleratorConfig, name: str, i: Mapping[str, int]) -> Iterator[Touch]:
    """The bytes in main memory and in the weight SRAM."""
    a, rows, columns, bits = c.array, i["rows"], i["columns"], i["bits"]
    tile_bits, by_row = a.rows * a.columns * bits, (rows, i["stride"])
    beats = (
        columns if i["single"] or i["broadcast"] else ceil_div(columns, c.bus_lanes) * c.bus_lanes
    )

    def read(size_bits: int, *loops: tuple[int, int]) -> Touch:
        size = ceil_div(size_bits, c.bus_bits) * c.bus_bytes
        return Touch(_memory(i["from_sram"]), _span(i["address"], size, *loops))

    def write(size_bits: int, *loops: tuple[int, int]) -> Touch:
        return Touch(
            _memory(i["to_sram"]), _span(i["target"], ceil_div(size_bits, 8), *loops), True
        )

    match name:
        case "load":
            yield read(beats * bits, by_row)
        case "gather":
            yield read(a.strip_bits(ceil_div(columns, a.rows), bits, bool(i["block_scaled"])))
        case "matmul":
            tiles = ceil_div(i["inputs"], a.rows)
            strips = ceil_div(columns, a.columns), i["stride"]
            heads = rows if i["heads"] and not i["shared"] else 1, i["group_stride"]
            if i["tile_stride"]:
                yield read(tile_bits, heads, strips, (tiles, i["tile_stride"]))
            else:
                yield read(a.strip_bits(tiles, bits, bool(i["block_scaled"])), heads, strips)
        case "copy":
            yield read(columns * c.bus_bits, by_row)
            yield write(columns * c.bus_bits, (rows, i["group_stride"]))
        case "store" if i["joined"]:
            yield write(rows * beats * bits, (i["groups"], i["group_stride"]))
        case "store":
            yield write(beats * bits, by_row, (i["groups"], i["group_stride"]))
        case "logits":
            yield write(beats * CODE_BITS, by_row)
        case "argmax":
            yield write(rows * CODE_BITS)


def _memory(on_chip: int) -> str:
    return "the weight SRAM" if on_chip else "main memory"
