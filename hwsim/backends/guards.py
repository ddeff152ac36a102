"""What every backend refuses: tokens and positions that have no row in the model's tables."""

from collections.abc import Sequence

from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint


def check_forced(graph: g.Graph, source: Sequence[int], decoder_tokens: Sequence[int]) -> None:
    _check_tokens(graph, g.ENCODE, [source])
    _check_tokens(graph, g.DECODE_STEP, [decoder_tokens])


def check_search(checkpoint: Checkpoint, sources: Sequence[Sequence[int]]) -> None:
    """The decoder may come to read any token, at any position up to the limit."""
    graph, generation = checkpoint.graph, checkpoint.generation
    _check_tokens(graph, g.ENCODE, sources)
    vocabulary = graph.channels[g.LOGITS]
    steps = generation.step_limit(max(map(len, sources), default=0))
    _check_tokens(graph, g.DECODE_STEP, [[vocabulary - 1] * steps])
    special = {generation.start, generation.forced_first or 0, *generation.banned}
    if not 0 <= min(special) <= max(special) < vocabulary or len(generation.banned) >= vocabulary:
        raise InputError("the special tokens do not fit the vocabulary: quantize the model again")


def _check_tokens(graph: g.Graph, entry_point: str, sequences: Sequence[Sequence[int]]) -> None:
    """Every token and position must have a row in the tables that it is looked up in."""
    gathers = (op for op in graph.entry_points[entry_point].ops if isinstance(op, g.Gather))
    vocabulary = min(len(op.table) for op in gathers if op.inputs[0] == g.TOKENS)
    for tokens in sequences:
        if not 1 <= len(tokens) <= graph.max_tokens:
            raise InputError(f"a sequence has {len(tokens)} tokens: give 1 to {graph.max_tokens}")
        if min(tokens) < 0 or max(tokens) >= vocabulary:
            raise InputError(f"a token is outside the vocabulary: give 0 to {vocabulary - 1}")
