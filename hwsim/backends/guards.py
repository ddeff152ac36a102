"""What every backend refuses: another task, and tokens or positions that the model lacks."""

from collections.abc import Sequence

from hwsim.design.limits import MAX_CONTEXT, check_count
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint, TaskName

_DOES: dict[TaskName, str] = {
    "translation": "translate",
    "language_model": "continue a prompt",
    "classification": "classify",
}


def check_task(checkpoint: Checkpoint, task: TaskName) -> None:
    own = checkpoint.architecture.task
    if own != task:
        raise InputError(f"this model cannot {_DOES[task]}: use hwsim run to let it {_DOES[own]}")


def check_forced(graph: g.Graph, source: Sequence[int], decoder_tokens: Sequence[int]) -> None:
    if g.DECODE_STEP not in graph.entry_points:
        raise InputError("a classifier has no decoder to give tokens to")
    if g.ENCODE in graph.entry_points:
        _check_tokens(graph, g.ENCODE, [source])
    elif len(source):
        raise InputError("a language model has no encoder: give an empty source")
    _check_tokens(graph, g.DECODE_STEP, [decoder_tokens])


def check_search(checkpoint: Checkpoint, sources: Sequence[Sequence[int]]) -> None:
    check_task(checkpoint, "translation")
    _check_tokens(checkpoint.graph, g.ENCODE, sources)
    _check_decoder(checkpoint, checkpoint.generation.step_limit(max(map(len, sources), default=0)))


def check_prompts(
    checkpoint: Checkpoint, prompts: Sequence[Sequence[int]], max_new_tokens: int
) -> None:
    check_task(checkpoint, "language_model")
    check_count("max_new_tokens", max_new_tokens, MAX_CONTEXT)
    _check_tokens(checkpoint.graph, g.DECODE_STEP, prompts)
    _check_decoder(checkpoint, checkpoint.generation.max_length)


def check_sequences(checkpoint: Checkpoint, sequences: Sequence[Sequence[int]]) -> None:
    check_task(checkpoint, "classification")
    _check_tokens(checkpoint.graph, g.ENCODE, sequences)


def _check_decoder(checkpoint: Checkpoint, positions: int) -> None:
    """The decoder may come to read any token, at any of these positions."""
    graph, generation = checkpoint.graph, checkpoint.generation
    vocabulary = graph.channels[g.LOGITS]
    _check_tokens(graph, g.DECODE_STEP, [[vocabulary - 1] * positions])
    special = {generation.start or 0, generation.forced_first or 0, *generation.banned}
    if not 0 <= min(special) <= max(special) < vocabulary or len(generation.banned) >= vocabulary:
        raise InputError("the special tokens do not fit the vocabulary: quantize the model again")


def _check_tokens(graph: g.Graph, entry_point: str, sequences: Sequence[Sequence[int]]) -> None:
    """Every token and position must have a row in the tables that it is looked up in."""
    vocabulary = graph.vocabulary(entry_point)
    for tokens in sequences:
        if not 1 <= len(tokens) <= graph.max_tokens:
            raise InputError(f"a sequence has {len(tokens)} tokens: give 1 to {graph.max_tokens}")
        if min(tokens) < 0 or max(tokens) >= vocabulary:
            raise InputError(f"a token is outside the vocabulary: give 0 to {vocabulary - 1}")
