"""The instructions of an attention, and of adding a token to its caches."""

from contextlib import nullcontext

from hwsim.compiler.assembler import COUNT, FIRST, SECOND_ARGUMENT, SIZE, Value, plus
from hwsim.compiler.buffers import Buffer
from hwsim.compiler.caches import Cache
from hwsim.compiler.emitter import Emitter, Fields
from hwsim.compiler.operations import position, product_fields, row_scale_entry
from hwsim.compiler.packing import RequantParams
from hwsim.compiler.schedule import Attention
from hwsim.ir import graph as g
from hwsim_rtl.isa import Operand, Space


def append(e: Emitter, name: str, cache: Cache) -> None:
    """Add each row of the block to its slot: a hypothesis's own, or the sentence's."""
    readers = (t for t in e.attentions.values() if name in (t.keys, t.values))
    with e.each_row():
        slot: Value = 0
        if e.decoding:
            [slot] = e.entry("cache_slot")
        elif next(readers).scores.cross:
            slot = Operand(SECOND_ARGUMENT)
        cache.append(e.a, plus(e.row_offset(Space.VECTORS), e.held[name].at()), slot, position(e))


def context(e: Emitter, op: g.Context, out: Buffer) -> None:
    """The encoder's rows share their keys, and go as a block. The decoder's go one by one."""
    a, attention, heads = e.a, e.attentions[op.name], op.heads
    scores, softmax, queries = attention.scores, attention.softmax, attention.scores.inputs[0]
    keys, values = e.cache(attention.keys), e.cache(attention.values)
    assert keys and values
    held_scores = e.buffers.take(Space.VECTORS, keys.tokens)
    held_weights = e.buffers.take(Space.OPERANDS, keys.tokens)
    slot = e.buffers.row_scales.take(1)
    row_scales = row_scale_entry(e, slot)

    exponentials = [(softmax.table[None], e.config.softmax.exponential_bits)]
    e.load_table(Space.EXPONENTIALS, softmax.table, exponentials)
    by_head, by_column = RequantParams.of(scores, e.config), RequantParams.of(op, e.config)
    score_scales = e.load_requant_params(scores, by_head, range(heads))
    context_scales = e.load_requant_params(
        op, by_column, range(heads * values.width), by_head.count
    )
    biases = _PositionBiases(e, softmax, by_head.count + by_column.count)

    with e.each_row() if e.decoding else nullcontext():
        cache_slot, count, first_position = _whose_keys(e, attention)
        key_slot, value_slot = keys.slot(a, cache_slot), values.slot(a, cache_slot)
        rows = 1 if e.decoding else Operand(SIZE)
        spaces = dict.fromkeys((Space.OPERANDS, out.space)) if e.decoding else {}
        offsets = {space: e.row_offset(space) for space in spaces}

        def moved(fields: Fields, key: str, space: Space) -> Fields:
            at = fields[key]
            assert isinstance(at, int)
            return {**fields, key: plus(offsets.get(space, 0), at)}

        for head in range(heads):
            fields = moved(e.source(e.held[queries], head * keys.width), "source", Space.OPERANDS)
            fields |= {**keys.operand(key_slot, head), **e.destination(held_scores), **score_scales}
            fields |= {"rows": rows, "columns": count, "inputs": keys.width, "broadcast": 1}
            fields["scales"] = head % by_head.count
            a.emit("matmul", **fields, **product_fields(e, scores, e.graph.ops[queries].out))

            fields = {**e.source(held_scores), **e.destination(held_weights), **biases.of(head)}
            fields |= {"rows": rows, "columns": count, "index": first_position}
            for key in ("causal", "fraction_bits", "table_shift", "sum_bits"):
                fields[key] = getattr(softmax, key)
            a.emit("softmax", **fields, row_scales=row_scales)

            fields = moved(e.destination(out, head * values.width), "destination", out.space)
            fields |= {
                **values.operand(value_slot, head),
                **e.source(held_weights),
                **context_scales,
            }
            fields |= {"rows": rows, "columns": values.width, "inputs": count, "row_scaled": 1}
            fields["scales"] = by_head.count + head * values.width % by_column.count
            a.emit("matmul", **fields, row_scales=row_scales, **product_fields(e, op, softmax.out))
    e.buffers.free(held_scores, held_weights)
    e.buffers.row_scales.used.remove(slot)


def _whose_keys(e: Emitter, attention: Attention) -> tuple[Value, Value, Value]:
    """The slot of the keys, their number, and the position of the first query."""
    if not e.decoding:
        return 0, Operand(COUNT), Operand(FIRST)
    if attention.scores.cross:
        slot, count = e.entry("sentence_slot", "source_tokens")
        return slot, count, 0
    return e.entry("cache_slot")[0], Operand(SECOND_ARGUMENT, 1), Operand(SECOND_ARGUMENT)


class _PositionBiases:
    """Loads every head's biases from word `first` on, or if they do not fit, one at a time."""

    def __init__(self, e: Emitter, op: g.Softmax, first: int) -> None:
        self._e, self._first, self._table = e, first, op.position_bias
        e.need_scale_words(first)
        if self._table is None:
            return
        heads, offsets = self._table.shape
        self._reach = offsets // 2
        self._entries = self._reach + 1 if op.causal else offsets
        fields = [(self._table[:, : self._entries], e.config.softmax.score_bits)]
        self._load = e.table((id(self._table), op.causal), "position_bias", fields)
        self._load |= {"space": Space.SCALES, "destination": first}
        self._resident = first + heads * self._entries <= e.config.scale_depth
        e.need_scale_words(first + self._entries)
        if self._resident:
            e.a.emit("load", **self._load, rows=heads, pitch=self._entries)

    def of(self, head: int) -> Fields:
        """The fields of this head's `softmax`."""
        if self._table is None:
            return {}
        if not self._resident:
            address = self._e.a.linear(self._load["address"], (self._load["stride"], head))
            self._e.a.emit("load", **{**self._load, "address": address})
        word = self._first + head * self._entries * self._resident
        return {"biased": 1, "reach": self._reach, "scales": word}
