"""The kernels check nothing. What they rely on to stay within their memory is checked here."""

from hwsim.errors import InputError
from hwsim.ir import graph as g

_WIDEST_OPERAND_BITS = 16
_WIDEST_INPUT_BITS = 24
_MUST_READ: dict[type, type] = {g.Softmax: g.Scores, g.Context: g.Softmax}


def check_wiring(graph: g.Graph) -> None:
    """Beyond `check_graph`: the wiring and the widths are ones that docs/numerics.md allows."""
    cache_shapes: dict[str, tuple[int, bool]] = {}
    for entry in graph.entry_points.values():
        for op in entry.ops:
            sources = [graph.ops[name] for name in op.inputs if name in graph.ops]
            is_product = isinstance(op, g.Product)
            widest = _WIDEST_OPERAND_BITS if is_product else _WIDEST_INPUT_BITS
            sound = all(source.out.bits <= widest for source in sources)
            sound &= isinstance(op, g.Gather) != bool(sources)
            sound &= not isinstance(op, g.Activation) or len(op.table) > 1
            if isinstance(op, g.HeadProduct):
                cached, shape = sources.pop(), (op.heads, op.cross)
                sound &= cache_shapes.setdefault(cached.name, shape) == shape
                sound &= op.cross == (cached.name in entry.inputs)
                sound &= isinstance(cached, g.Append) == (not op.cross and not entry.one_sequence)
            sound &= all(s.name not in entry.inputs and _may_read(op, s) for s in sources)
            if not sound:
                raise InputError(
                    f"{op.name} is not wired as the checkpoint format requires: quantize it again"
                )


def _may_read(op: g.Op, source: g.Op) -> bool:
    if type(op) in _MUST_READ:
        return isinstance(source, _MUST_READ[type(op)])
    return not source.by_key and not isinstance(source, g.Append)
