"""Writes an entry point: a loop over blocks of rows for each stage."""

import math
from collections.abc import Callable
from functools import partial
from typing import assert_never

from hwsim.compiler import attention, operations, packing
from hwsim.compiler.assembler import (
    COUNT,
    ENTRIES,
    FIRST,
    SECOND_ARGUMENT,
    SIZE,
    Fields,
    Place,
    Value,
)
from hwsim.compiler.emitter import Emitter, destination, source
from hwsim.compiler.memory_map import Kind
from hwsim.compiler.schedule import Chain
from hwsim.compiler.segments import Rows
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import ENTRY_BYTES, Space

# A chain is cut into at least this many pieces, so that its products hide its activations.
_CHAIN_PIECES = 4
# Rows wider than this go in so many pieces, whatever the room, or their programs would be huge.
_WIDE_COLUMNS, _WIDE_PIECES = 4096, 16
# These read an element before they write it, so their result can take their input's place.
_IN_PLACE = g.Rescale | g.Add | g.Multiply | g.Activation | g.Norm | g.Hadamard | g.Rotary | g.First


def write_entry_point(e: Emitter) -> None:
    for number, chains in enumerate(e.schedule.stages):
        e.tables.clear()
        e.a.label = chains[0][0].name
        with e.a.loop(FIRST, SIZE, COUNT, e.buffers.rows):
            reads_tokens = any(isinstance(chain[0], g.Gather) for chain in chains)
            if e.kind is Rows.KEPT:
                _load_kept(e)
            elif reads_tokens or e.kind is not Rows.SOURCE:
                _fetch_entries(e)
            _Stage(e, number).write(chains)


def _fetch_entries(e: Emitter) -> None:
    entries = e.host_region("entries", ENTRY_BYTES, e.config.entry_words * e.config.bus_bytes)
    e.a.emit(
        "compute",
        result=ENTRIES.register,
        address=Place(0, entries),
        index=FIRST,
        factor=ENTRY_BYTES,
    )
    e.fetch_entries()


def _packed_rows(e: Emitter, name: str) -> tuple[int, Fields]:
    """The bytes of a result's row in memory, and the fields that store or load such rows."""
    c, columns = e.config, e.graph.channels[name]
    bits = min(width for width in c.store_widths if width >= e.graph.ops[name].out.bits)
    stride = packing.row_bytes(columns, bits, c)
    return stride, {"columns": columns, "bits": bits, "stride": stride}


def _kept_place(e: Emitter, name: str, rows: int, *first: Value) -> tuple[Place, Fields]:
    """Where the row `sum(first)` of a kept result is, of at least so many `rows`."""
    stride, fields = _packed_rows(e, name)
    region = e.memory.region("kept", f"{name}/kept", rows * stride, Kind.SELDOM_READ)
    return Place(e.a.linear(0, *((each, stride) for each in first)), region), fields


def _keep(e: Emitter, name: str) -> None:
    """Store all rows of a prompt, or of each other sequence the first, in its slot."""
    a, buffer = e.a, e.held[name]
    rows = {**source(buffer), "space": buffer.space}
    if e.kind is Rows.PROMPT:
        with a.scope():
            target, fields = _kept_place(e, name, e.most_rows, FIRST)
            e.emit("store", **rows | fields, target=target)
        return
    with e.segments() as segment:
        target, fields = _kept_place(e, name, 1, segment.slot())
        fields["rows"] = a.linear(1, (a.minimum(segment.position(), 1), -1))
        fields["source"] = buffer.at(0, a.linear(0, (segment.row, buffer.pitch)))
        a.emit("store", **rows | fields, target=target)


def _load_kept(e: Emitter) -> None:
    name = e.schedule.kept
    assert name
    e.held[name] = buffer = e.buffers.take(Space.VECTORS, e.graph.channels[name])
    with e.a.scope():
        address, fields = _kept_place(e, name, e.most_rows, SECOND_ARGUMENT, FIRST)
        fields |= {"rows": SIZE, "signed": e.graph.ops[name].out.signed}
        e.a.emit("load", **destination(buffer), **fields, address=address)


class _Stage:
    """A result keeps its buffer until its last reader, even if that is in a later stage.

    If the rows fill several blocks, it must also wait in memory from one stage to the next.
    """

    def __init__(self, e: Emitter, number: int) -> None:
        self.e, self.number, self.schedule = e, number, e.schedule
        self.absent = set(e.held) if number else set()
        # Stores wait until a product has been issued, and then run beside it.
        self.stores: list[Callable[[], None]] = []

    def write(self, chains: list[Chain]) -> None:
        e = self.e
        turning = {id(op.table): op for op, *_ in chains if isinstance(op, g.Rotary)}
        e.angles = {key: operations.load_angles(e, op) for key, op in turning.items()}
        for chain in chains:
            first, last = chain[0], chain[-1]
            if isinstance(first, g.Context):
                self._store()
            e.a.label = first.name
            inputs = dict.fromkeys(
                n for op in chain for n in self.schedule.row_inputs(op) if n in e.held
            )
            for name in inputs:
                if name in self.absent:
                    self.absent.remove(name)
                    self._spill(name, "load")
            dying = [name for name in inputs if self.schedule.readers[name][-1] in chain]
            with e.a.scope():
                self._compute(chain, dying)
            # Their loops would keep one block of a pair from going on to the next product.
            if isinstance(first, g.Linear) and not (e.pair and self._is_cached(first)):
                self._store()
            for name in dying:
                self._release(name)
            if isinstance(first, g.Rotary) and first in turning.values():
                e.buffers.free(e.angles.pop(id(first.table)))
            self._plan_stores(last.name)
        self._store()

    def _is_cached(self, op: g.Op) -> bool:
        """Whether it makes keys or values, which may be turned first."""
        return any(each.name in self.e.caches for each in (op, *self.schedule.readers[op.name]))

    def _compute(self, chain: Chain, dying: list[str]) -> None:
        e, last = self.e, chain[-1]
        if isinstance(last, g.Linear) and last.name == g.LOGITS:
            return operations.logits(e, last)
        space, columns = self._space_for(last.name), e.graph.channels[last.name]
        if len(chain) > 1:
            return _lower_in_pieces(e, chain, space)
        if isinstance(last, _IN_PLACE) and last.inputs[0] in dying and space is Space.VECTORS:
            e.held[last.name] = e.held[last.inputs[0]]
        else:
            # A product's result goes to the other bank than the residual stream and the product's
            # own input, so that it can be added or stored while those are read.
            from_top = isinstance(last, g.Linear) or last.name in e.caches
            e.held[last.name] = e.buffers.take(space, columns, from_top)
        _lower(e, last, range(columns))

    def _space_for(self, name: str) -> Space:
        e = self.e

        def multiplies(op: g.Op) -> bool:
            if not isinstance(op, g.Context):
                return isinstance(op, g.Linear)
            its = self.schedule.attentions[op.name]
            return its.queries == name and attention.fills_operand_words(e, its)

        if name in e.caches:
            return (
                Space.OPERANDS
                if e.config.holds_as_operands(e.caches[name].layout.bits)
                else Space.VECTORS
            )
        multiplied = [multiplies(op) for op in self.schedule.readers[name]]
        if any(multiplied) and not all(multiplied):
            raise InputError(f"{name} feeds both a product and another operation: quantize again")
        return Space.OPERANDS if any(multiplied) else Space.VECTORS

    def _release(self, name: str) -> None:
        e = self.e
        buffer = e.held.pop(name)
        if buffer not in e.held.values():
            e.buffers.free(buffer)
        if name in e.row_scales:
            e.buffers.free_row_scales(e.row_scales.pop(name))

    def _plan_stores(self, name: str) -> None:
        readers = self.schedule.readers[name]
        if readers and self.schedule.stage_of[readers[-1].name] > self.number:
            self.stores.append(partial(self._spill, name, "store"))
        if name in self.e.caches:
            self.stores.append(partial(self._append, name))
        if name == self.schedule.kept:
            self.stores.append(partial(_keep, self.e, name))

    def _store(self) -> None:
        while self.stores:
            self.stores.pop(0)()

    def _append(self, name: str) -> None:
        """Add the block's keys or values to their slots."""
        e, cache = self.e, self.e.caches[name]
        e.a.label = name
        with e.segments(
            multiple=cache.layout.tile_tokens if cache.layout.tile_gap else None
        ) as segment:
            slot, position = segment.slot(cache), segment.position()
            cache.append(e.a, e.held[name], segment.row, segment.rows, slot, position)
        self._release(name)

    def _spill(self, name: str, direction: str) -> None:
        """Store a block of a result for a later stage, or load it, unless it is the only block."""
        e = self.e
        if e.most_rows <= e.buffers.rows:
            return
        label, e.a.label = e.a.label, name
        out, buffer = e.graph.ops[name].out, e.held[name]
        stride, fields = _packed_rows(e, name)
        key = "spill", *self.schedule.scratch_key(name, self.schedule.readers[name][-1].name)
        region = e.memory.region(key, f"{name}/spill", e.most_rows * stride, Kind.SCRATCH)
        with e.a.scope():
            # No rows, if the block has them all.
            fields["rows"] = e.a.minimum(
                SIZE, e.a.linear(0, (COUNT, e.buffers.rows), (SIZE, -e.buffers.rows))
            )
            place = Place(e.a.linear(0, (FIRST, stride)), region)
            if direction == "store":
                e.a.emit("store", **source(buffer) | fields, space=buffer.space, target=place)
            else:
                e.a.emit("load", **destination(buffer) | fields, signed=out.signed, address=place)
        e.a.label = label


def _lower_in_pieces(e: Emitter, chain: Chain, space: Space) -> None:
    """Only the chain's last result is ever whole. Successive pieces take turns in two buffers.

    If that result is in the vectors, the vector engine writes at the bottom and the array at the
    top, so that they need not share a bank's port.
    """
    buffers, columns = e.buffers, e.graph.channels[chain[-1].name]
    blocks = (op.block for op in chain if isinstance(op, g.Hadamard | g.BlockRange))
    strip = math.lcm(e.config.array.columns, *blocks)
    is_wide = e.reordered and columns > _WIDE_COLUMNS
    strips = ceil_div(columns, (_WIDE_PIECES if is_wide else _CHAIN_PIECES) * strip)
    products = [op.name for op in chain if isinstance(op, g.Linear)]
    # An activation that is to meet its gate needs the gate's pitch, which the whole result has not.
    has_own_buffer = space is Space.VECTORS and len(products) > 1
    activated = [buffers.take(Space.VECTORS, strips * strip)] if has_own_buffer else []
    e.held[chain[-1].name] = out = buffers.take(space, columns)

    count, strip_words = 2 * len(products), buffers.row_words(Space.VECTORS, strip)
    room = buffers.room(Space.VECTORS, count * strip_words * (strips if is_wide else 1))
    strips = min(strips, len(room) // count // buffers.rows // strip_words)
    size, share = strips * strip, len(room) // count
    if space is Space.VECTORS:
        share = buffers.rows * strips * strip_words
        room = room[-count * share :]
    starts = [*room[::share][:count], *(each.words.start for each in activated)]
    spares = [buffers.lay_out(Space.VECTORS, start, buffers.rows, size) for start in starts]
    for n, start in enumerate(range(0, columns, size)):
        for op in chain:
            if op.name in products:
                e.held[op.name] = spares[2 * products.index(op.name) + n % 2].from_column(start)
            elif has_own_buffer and isinstance(op, g.Activation):
                e.held[op.name] = spares[-1].from_column(start)
            elif op is not chain[-1]:
                e.held[op.name] = out if space is Space.VECTORS else e.held[op.inputs[0]]
            _lower(e, op, range(start, min(start + size, columns)))
    for op in chain[:-1]:
        del e.held[op.name]
    buffers.free(*activated)


def _lower(e: Emitter, op: g.Op, columns: range) -> None:
    e.a.label, out = op.name, e.held[op.name]
    match op:
        case g.Gather():
            operations.gather(e, op, out)
        case g.Linear():
            operations.linear(e, op, out, columns)
        case g.Context():
            attention.context(e, op, out)
        case g.Rescale() | g.Multiply():
            operations.scaled(e, op.kind, op, out, columns)
        case g.Add():
            operations.add(e, op, out, columns)
        case g.Norm():
            operations.norm(e, op, out, columns)
        case g.Activation():
            operations.activation(e, op, out, columns)
        case g.Hadamard():
            operations.hadamard(e, op, out, columns)
        case g.TokenRange():
            operations.token_range(e, op, out, columns)
        case g.BlockRange():
            operations.block_range(e, op, out, columns)
        case g.Rotary():
            operations.rotary(e, op, out, columns)
        case g.First():
            pass  # Only first rows were kept.
        case g.Scores() | g.Softmax() | g.Append():
            raise AssertionError(f"{op.name} is compiled with its attention, and is in no stage")
        case _:
            assert_never(op)
