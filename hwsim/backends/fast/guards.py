"""The kernels check nothing. What they rely on to stay within their memory is checked here."""

from collections.abc import Sequence

from hwsim import graph as g
from hwsim.checkpoint import Checkpoint
from hwsim.errors import InputError
from hwsim.formats import MAX_TOKENS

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


def check_tokens(ops: Sequence[g.Op], sequences: Sequence[Sequence[int]]) -> None:
    """Every token and position must have a row in the tables that `ops` look it up in."""
    gathers = [op for op in ops if isinstance(op, g.Gather)]
    vocabulary = min(len(op.table) for op in gathers if op.inputs[0] == g.TOKENS)
    longest = min([MAX_TOKENS, *(len(op.table) for op in gathers if op.inputs[0] == g.POSITIONS)])
    for tokens in sequences:
        if not 1 <= len(tokens) <= longest:
            raise InputError(f"a sequence has {len(tokens)} tokens: give 1 to {longest}")
        if min(tokens) < 0 or max(tokens) >= vocabulary:
            raise InputError(f"a token is outside the vocabulary: give 0 to {vocabulary - 1}")


def check_search(checkpoint: Checkpoint, sources: Sequence[Sequence[int]]) -> None:
    """The decoder may come to read any token, at any position up to the limit."""
    graph, generation = checkpoint.graph, checkpoint.generation
    check_tokens(graph.encode, sources)
    vocabulary, steps = graph.channels[g.LOGITS], generation.step_limit(max(map(len, sources)))
    check_tokens(graph.decode_step, [[vocabulary - 1] * steps])
    special = {generation.start, generation.forced_first or 0, *generation.banned}
    if not 0 <= min(special) <= max(special) < vocabulary or len(generation.banned) >= vocabulary:
        raise InputError("the special tokens do not fit the vocabulary: quantize the model again")
