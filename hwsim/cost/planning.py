"""The work that an estimate assumes when it has a model's config and no text."""

from hwsim.design import Numerics
from hwsim.design.limits import MAX_CONTEXT, MAX_TOKENS, check_count
from hwsim.errors import InputError
from hwsim.ir.generation import MAX_STEPS
from hwsim.models.outline import Outline
from hwsim.tasks.task import Decoded

PLANNED_TOKENS = 32


def planned_work(
    model: Outline, numerics: Numerics, source_tokens: int, output_tokens: int | None, beam: int
) -> tuple[Decoded, Numerics]:
    """The work on one input of these lengths, and `numerics` with a context that holds it."""
    if model.task != "translation" and beam > 1:
        raise InputError(f"--beam is for a translation model, and {model.name} is not: drop it")
    if model.task == "classification":
        if output_tokens not in (None, 1):
            raise InputError("a classifier gives one label for each input: drop --output-tokens")
        output_tokens = 1
    elif output_tokens is None:
        output_tokens = PLANNED_TOKENS

    if model.task == "translation":
        check_count("source_tokens", source_tokens, MAX_TOKENS)
        check_count("output_tokens", output_tokens, MAX_STEPS)
        # The start token takes the decoder's first position.
        if max(source_tokens, output_tokens + 1) > (most := model.generation.max_length):
            raise InputError(f"this model has only {most} positions: give fewer tokens")
    else:
        check_count("source_tokens", source_tokens, MAX_CONTEXT)
        check_count("output_tokens", output_tokens, MAX_CONTEXT - source_tokens + 1)
        # The last new token is never read.
        context = source_tokens + output_tokens - 1
        model.check_context(context)
        numerics = numerics.holding(context)
    return Decoded.from_lengths(source_tokens, output_tokens, beam), numerics
