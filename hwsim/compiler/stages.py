"""Writes an entry point: a loop over blocks of rows for each stage."""

from collections.abc import Callable
from functools import partial
from typing import assert_never

from hwsim.compiler import attention, operations, packing
from hwsim.compiler.assembler import COUNT, ENTRIES, FIRST, SIZE, Fields, Place
from hwsim.compiler.buffers import Buffer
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
# These read an element before they write it, so their result can take their input's place.
_IN_PLACE = g.Rescale | g.Add | g.Multiply | g.Activation | g.Norm


def write_entry_point(e: Emitter) -> None:
    for number, chains in enumerate(e.schedule.stages):
        e.tables.clear()
        e.a.label = chains[0][0].name
        with e.a.loop(FIRST, SIZE, COUNT, e.buffers.rows):
            if e.kind is not Rows.SOURCE or any(g.TOKENS in chain[0].inputs for chain in chains):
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
    e.a.emit("fetch", address=ENTRIES)


class _Stage:
    """A result keeps its buffer until its last reader, even if that is in a later stage.

    If the rows fill several blocks, it must also wait in memory from one stage to the next.
    """

    def __init__(self, e: Emitter, number: int) -> None:
        self.e, self.number, self.schedule = e, number, e.schedule
        self.absent = set(e.held)
        # Stores wait until a product has been issued, and then run beside it.
        self.stores: list[Callable[[], None]] = []

    def write(self, chains: list[Chain]) -> None:
        e = self.e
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
            if isinstance(first, g.Linear):
                self._store()
            for name in dying:
                self._release(name)
            self._plan_stores(last.name)
        self._store()

    def _compute(self, chain: Chain, dying: list[str]) -> None:
        e, last = self.e, chain[-1]
        if isinstance(last, g.Linear) and last.name == g.LOGITS:
            return operations.logits(e, last)
        space, columns = self._space_for(last.name), e.graph.channels[last.name]
        if isinstance(last, _IN_PLACE) and last.inputs[0] in dying and space is Space.VECTORS:
            e.held[last.name] = e.held[last.inputs[0]]
        else:
            # A product's result goes to the other bank than the residual stream and the product's
            # own input, so that it can be added or stored while those are read.
            from_top = isinstance(last, g.Linear) or last.name in e.caches
            e.held[last.name] = e.buffers.take(space, columns, from_top)
        if len(chain) == 1:
            _lower(e, last, range(columns))
        else:
            _lower_in_pieces(e, chain, columns)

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
        e, c = self.e, self.e.config
        if e.most_rows <= e.buffers.rows:
            return
        label, e.a.label = e.a.label, name
        out, columns, buffer = e.graph.ops[name].out, e.graph.channels[name], e.held[name]
        bits = min(width for width in c.store_widths if width >= out.bits)
        stride = packing.row_bytes(columns, bits, c)
        key = "spill", *self.schedule.scratch_key(name, self.schedule.readers[name][-1].name)
        region = e.memory.region(key, f"{name}/spill", e.most_rows * stride, Kind.SCRATCH)
        with e.a.scope():
            # No rows, if the block has them all.
            rows = e.a.minimum(
                SIZE, e.a.linear(0, (COUNT, e.buffers.rows), (SIZE, -e.buffers.rows))
            )
            place = Place(e.a.linear(0, (FIRST, stride)), region)
            fields: Fields = {"rows": rows, "columns": columns, "bits": bits, "stride": stride}
            if direction == "store":
                e.a.emit("store", **source(buffer) | fields, space=buffer.space, target=place)
            else:
                e.a.emit("load", **destination(buffer) | fields, signed=out.signed, address=place)
        e.a.label = label


def _lower_in_pieces(e: Emitter, chain: Chain, columns: int) -> None:
    """Only the chain's last result is ever whole. Successive pieces take turns in two buffers."""
    buffers, strip = e.buffers, e.config.array.columns
    products = [op.name for op in chain if isinstance(op, g.Linear)]
    count, strip_words = 2 * len(products), buffers.row_words(Space.VECTORS, strip)
    room = buffers.room(Space.VECTORS, count * strip_words)
    share = len(room) // count
    size = strip * min(
        share // buffers.rows // strip_words, ceil_div(columns, _CHAIN_PIECES * strip)
    )
    spares = [
        buffers.lay_out(Space.VECTORS, room[n * share], buffers.rows, size) for n in range(count)
    ]
    for n, start in enumerate(range(0, columns, size)):
        for op in chain:
            if op.name in products:
                spare: Buffer = spares[2 * products.index(op.name) + n % 2]
                e.held[op.name] = spare.from_column(start)
            elif op is not chain[-1]:
                e.held[op.name] = e.held[op.inputs[0]]
            _lower(e, op, range(start, min(start + size, columns)))
    for op in chain[:-1]:
        del e.held[op.name]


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
        case g.Scores() | g.Softmax() | g.Append():
            raise AssertionError(f"{op.name} is compiled with its attention, and is in no stage")
        case _:
            assert_never(op)
