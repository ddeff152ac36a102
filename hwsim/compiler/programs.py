"""The four programs that a host starts."""

from typing import assert_never

from hwsim.compiler import attention, operations, packing, schedule
from hwsim.compiler.assembler import (
    COUNT,
    FIRST,
    SECOND_ARGUMENT,
    SIZE,
    THIRD_ARGUMENT,
    Assembler,
    Program,
)
from hwsim.compiler.emitter import Emitter
from hwsim.compiler.memory_map import Kind
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim_rtl.isa import FIELDS, WEIGHT_SRAM_BASE, Operand, Space

# The most words that one `copy` moves, as a row or as that many rows.
_COPY_WORDS = (1 << FIELDS["columns"].bits) - 1


def write_programs(e: Emitter, block_rows: int) -> dict[str, Program]:
    """They lie one after another from address 0. `boot` is last: its length depends on the rest."""
    programs = {}
    writers = {
        "encode": lambda: _entry_point(e, e.graph.entry_points[g.ENCODE], block_rows),
        "decode": lambda: _entry_point(e, e.graph.entry_points[g.DECODE_STEP], block_rows),
        "fork": lambda: _fork(e),
        "boot": lambda: _boot(e),
    }
    for name, write in writers.items():
        e.a = Assembler(e.a.next_address, e.config.instruction_bytes, label=name)
        write()
        programs[name] = e.a.finish(name)
    return programs


def boot_instructions(sram_words: int) -> int:
    """The most that `boot` can have."""
    return sram_words // _COPY_WORDS + 3


def _boot(e: Emitter) -> None:
    """Fill the weight SRAM. Scratch is cleared, because a tile reaches beyond the last key."""
    word, constants, scratch = (
        e.config.bus_bytes,
        e.memory.sram_constants,
        e.memory.sram_scratch,
    )
    for start in constants[:: _COPY_WORDS * word]:
        words = min((constants.stop - start) // word, _COPY_WORDS)
        e.a.emit(
            "copy", address=start, target=WEIGHT_SRAM_BASE + start - constants.start, columns=words
        )
    for start in scratch[:: _COPY_WORDS * word]:
        words = min((scratch.stop - start) // word, _COPY_WORDS)
        e.a.emit("copy", address=WEIGHT_SRAM_BASE, target=start, rows=words, row_stride=word)


def _fork(e: Emitter) -> None:
    for op in e.graph.entry_points[g.DECODE_STEP].ops:
        if cache := e.cache(op.name):
            e.a.label = op.name
            cache.fork(e.a, Operand(SECOND_ARGUMENT), Operand(THIRD_ARGUMENT), Operand(COUNT))
            e.a.release()


def _entry_point(e: Emitter, entry: g.EntryPoint[g.Op], block_rows: int) -> None:
    e.decoding = not entry.one_sequence
    stages = schedule.stages(entry.ops, e.attentions, cut=entry.one_sequence)
    for n, stage in enumerate(stages):
        later = [op for each in stages[n + 1 :] for op in each]
        wanted_later = {name for op in later for name in schedule.row_inputs(op, e.attentions)}
        e.tables.clear()
        e.a.label = stage[0].name
        with e.a.loop(FIRST, Operand(COUNT), block_rows, SIZE):
            _stage(e, stage, wanted_later)


def _stage(e: Emitter, ops: list[g.Op], wanted_later: set[str]) -> None:
    readers: dict[str, list[g.Op]] = {}
    for op in ops:
        for name in schedule.row_inputs(op, e.attentions):
            readers.setdefault(name, []).append(op)

    def hold(name: str) -> None:
        multiplied = [isinstance(op, g.Linear | g.Context) for op in readers.get(name, ())]
        if any(multiplied) and (not all(multiplied) or name in wanted_later or e.cache(name)):
            raise InputError(f"{name} feeds both a product and another operation: quantize again")
        space, group = (
            (Space.OPERANDS, e.head_width(name)) if any(multiplied) else (Space.VECTORS, None)
        )
        e.held[name] = e.buffers.take(space, e.graph.channels[name], group)

    for op in ops:
        e.a.label = op.name
        inputs = schedule.row_inputs(op, e.attentions)
        for name in inputs:
            if name not in e.held:
                hold(name)
                _spill(e, name, "load")
        if op.name != g.LOGITS:
            hold(op.name)
        e.a.release()
        _emit(e, op)
        if cache := e.cache(op.name):
            attention.append(e, op.name, cache)
        if op.name in wanted_later:
            _spill(e, op.name, "store")
        for name in dict.fromkeys((*inputs, op.name)):
            if name in e.held and readers.get(name, [op])[-1] is op:
                e.buffers.free(e.held.pop(name))
                if name in e.row_scales:
                    e.buffers.row_scales.used.remove(e.row_scales.pop(name))


def _emit(e: Emitter, op: g.Op) -> None:
    match op:
        case g.Gather():
            operations.gather(e, op, e.held[op.name])
        case g.Rescale():
            operations.rescale(e, op, e.held[op.name])
        case g.Linear():
            operations.linear(e, op, e.held.get(op.name))
        case g.Context():
            attention.context(e, op, e.held[op.name])
        case g.Add():
            operations.add(e, op, e.held[op.name])
        case g.Multiply():
            operations.multiply(e, op, e.held[op.name])
        case g.Norm():
            operations.norm(e, op, e.held[op.name])
        case g.Activation():
            operations.activation(e, op, e.held[op.name])
        case g.Hadamard():
            operations.rotate(e, op, e.held[op.name])
        case g.TokenRange():
            operations.token_range(e, op, e.held[op.name])
        case g.Scores() | g.Softmax() | g.Append():
            raise AssertionError(f"{op.name} is compiled with its attention, and is in no stage")
        case _:
            assert_never(op)


def _spill(e: Emitter, name: str, direction: str) -> None:
    """Keep a block of a result in main memory from one stage to the next, or fetch it."""
    out, groups, buffer = e.graph.ops[name].out, e.groups(name), e.held[name]
    columns = len(groups[0])
    group_bytes = packing.padded_bytes(columns * out.bits, e.config)
    stride = len(groups) * group_bytes
    size = e.capacity.source_tokens * stride
    region = e.memory.region((name, "spill"), f"{name}/spill", size, Kind.SCRATCH)
    e.a.release()
    block = e.a.linear(region, (Operand(FIRST), stride))
    for n, group in enumerate(groups):
        address = e.a.linear(block, (n, group_bytes))
        if direction == "store":
            fields = {**e.source(buffer, group.start), "target": address, "row_stride": stride}
            fields["run"] = columns
        else:
            fields = {**e.destination(buffer, group.start), "address": address, "stride": stride}
            fields |= {"rows": Operand(SIZE), "signed": out.signed}
        e.a.emit(direction, **fields, columns=columns, bits=out.bits)
