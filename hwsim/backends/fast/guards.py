"""The kernels check nothing. What they rely on to stay within their memory is checked here."""

from hwsim.design.limits import MAX_CONTEXT
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import peak_of

_WIDEST_OPERAND_BITS = 16
_WIDEST_INPUT_BITS = 24
_WIDEST_TABLE_BITS = 29
_WIDEST_MULTIPLIER_BITS = 53
_MUST_READ: dict[type, type] = {g.Softmax: g.Scores, g.Context: g.Softmax}


def check_wiring(graph: g.Graph) -> None:
    """Beyond `check_graph`: the wiring and the widths are ones that docs/numerics.md allows."""
    cache_shapes: dict[str, tuple[int, bool]] = {}
    for entry_name, entry in graph.entry_points.items():
        for op in entry.ops:
            sources = [graph.ops[name] for name in op.inputs if name in graph.ops]
            is_product = isinstance(op, g.Product)
            widest = _WIDEST_OPERAND_BITS if is_product else _WIDEST_INPUT_BITS
            sound = all(source.out.bits <= widest for source in sources)
            sound &= isinstance(op, g.Gather) != bool(sources)
            sound &= _is_in_place(op, entry_name) and _has_sound_constants(op, graph.max_tokens)
            if isinstance(op, g.HeadProduct):
                cached, shape = sources.pop(), (op.kv_heads, op.cross)
                sound &= cache_shapes.setdefault(cached.name, shape) == shape
                sound &= op.cross == (cached.name in entry.inputs)
                sound &= isinstance(cached, g.Append) == (not op.cross and not entry.one_sequence)
            reads_earlier = isinstance(op, g.First)
            sound &= all((s.name in entry.inputs) == reads_earlier for s in sources)
            sound &= all(_may_read(op, source) for source in sources)
            if sound and isinstance(op, g.Context):
                scores = graph.ops[sources[0].inputs[0]]
                sound = isinstance(scores, g.Scores) and (scores.kv_heads, scores.cross) == shape
            if not sound:
                raise InputError(
                    f"{op.name} is not wired as the checkpoint format requires: quantize it again"
                )


def _is_in_place(op: g.Op, entry_point: str) -> bool:
    match op:
        case g.Append():
            return entry_point == g.DECODE_STEP and op.name != g.LOGITS
        case g.First():
            return entry_point == g.CLASSIFY
        case g.Gather() if g.SEGMENTS in op.inputs:
            return entry_point == g.ENCODE and len(op.table) > 1
    return not (op.by_key and op.name == g.LOGITS)


def _has_sound_constants(op: g.Op, max_tokens: int) -> bool:
    if isinstance(op, g.Scaling) and peak_of(op.multiplier) >> _WIDEST_MULTIPLIER_BITS:
        return False
    match op:
        case g.Activation():
            peak = max(peak_of(op.table), abs(op.height or 0), 1 << op.segment_shift)
            return len(op.table) > 1 and peak <= 1 << _WIDEST_TABLE_BITS
        case g.Softmax():
            return peak_of(op.table) <= 1 << _WIDEST_TABLE_BITS
        case g.Rotary():
            return len(op.table) >= max_tokens
        case g.Context():
            return op.max_keys <= MAX_CONTEXT
    return True


def _may_read(op: g.Op, source: g.Op) -> bool:
    if type(op) in _MUST_READ:
        return isinstance(source, _MUST_READ[type(op)])
    if isinstance(source, g.BlockRange):
        return isinstance(op, g.Linear)
    return not source.by_key and not isinstance(source, g.Append)
