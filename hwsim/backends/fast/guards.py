"""The kernels check nothing. What they rely on to stay within their memory is checked here."""

from hwsim.errors import InputError
from hwsim.ir import graph as g

_WIDEST_OPERAND_BITS = 16
_WIDEST_INPUT_BITS = 24
_MUST_READ: dict[type, type] = {g.Softmax: g.Scores, g.Context: g.Softmax}


def check_wiring(graph: g.Graph) -> None:
    """Beyond `check_graph`: the wiring and the widths are ones that docs/numerics.md allows."""
    cache_shapes: dict[str, tuple[int, bool]] = {}
    for ops in (graph.encode, graph.decode_step):
        for op in ops:
            sources = [graph.ops[name] for name in op.inputs if name in graph.ops]
            is_product = isinstance(op, g.Linear | g.HeadProduct)
            widest = _WIDEST_OPERAND_BITS if is_product else _WIDEST_INPUT_BITS
            sound = all(source.out.bits <= widest for source in sources)
            sound &= isinstance(op, g.Gather) != bool(sources)
            sound &= not isinstance(op, g.Activation) or len(op.table) > 1
            if isinstance(op, g.HeadProduct):
                cached, shape = sources.pop(), (op.heads, ops is graph.encode)
                sound &= cache_shapes.setdefault(cached.name, shape) == shape
                sound &= isinstance(cached, g.Append) == (cached in graph.decode_step)
            if not sound or not all(source in ops and _may_read(op, source) for source in sources):
                raise InputError(
                    f"{op.name} is not wired as the checkpoint format requires: quantize it again"
                )


def _may_read(op: g.Op, source: g.Op) -> bool:
    if type(op) in _MUST_READ:
        return isinstance(source, _MUST_READ[type(op)])
    return not isinstance(source, g.Scores | g.Softmax | g.Append)
