"""A model's generation settings: those that hwsim follows, and those that it only names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hwsim.errors import InputError
from hwsim.ir.generation import Generation

# A hypothesis's length to this power is well inside double precision.
MAX_LENGTH_PENALTY = 100
# Settings that change what transformers' `generate` yields, each with the value at which it does
# nothing. Those of sampling, such as temperature, do nothing without do_sample.
_NOT_FOLLOWED = {
    "begin_suppress_tokens": [],
    "constraints": [],
    "do_sample": False,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "repetition_penalty": 1,
    "sequence_bias": [],
    "stop_strings": [],
    "token_healing": False,
    "watermarking_config": None,
}
# A ban would change a language model's perplexity, so only translation follows these.
_FOLLOWED_IN_TRANSLATION: dict[str, Any] = {
    "bad_words_ids": [],
    "forced_bos_token_id": None,
    "suppress_tokens": [],
}


def no_generation(max_length: int) -> Generation:
    """That of a classifier, or of a model that is only costed."""
    return Generation(start=None, end=None, banned=(), forced_first=None, max_length=max_length)


def language_model_generation(
    settings: dict[str, Any], vocabulary: int, max_length: int
) -> Generation:
    given = {key: value for key, value in settings.items() if value is not None}
    ends = [token for token in _ends(given) if 0 <= token < vocabulary]
    return replace(
        no_generation(max_length),
        end=ends[0] if ends else None,
        more_ends=tuple(ends[1:]),
        ignored=tuple(_ignored(given, _NOT_FOLLOWED | _FOLLOWED_IN_TRANSLATION)),
    )


def translation_generation(
    name: str | Path, settings: dict[str, Any], vocabulary: int, max_length: int
) -> Generation:
    given = {key: value for key, value in settings.items() if value is not None}
    start = given.get("decoder_start_token_id", given.get("bos_token_id"))
    ends = _ends(given)
    if start is None or len(ends) != 1:
        raise InputError(f"{name} needs decoder_start_token_id and one eos_token_id in its config")
    # transformers lets suppress_tokens ban the end token, but not bad_words_ids.
    bad_words = [word for word in given.get("bad_words_ids", []) if word != ends]
    if any(len(word) != 1 for word in bad_words):
        raise InputError(f"{name} bans whole phrases in bad_words_ids: ban single tokens only")
    banned = {word[0] for word in bad_words} | set(given.get("suppress_tokens", []))
    ignored = _ignored(given, _NOT_FOLLOWED)
    if banned and not given.get("renormalize_logits"):
        ignored.append("renormalize_logits=False")
    length_penalty = float(given.get("length_penalty", 1))
    if not abs(length_penalty) <= MAX_LENGTH_PENALTY:
        raise InputError(
            f"{name} has a length_penalty of {length_penalty}: "
            f"give one from -{MAX_LENGTH_PENALTY} to {MAX_LENGTH_PENALTY}"
        )
    return Generation(
        start=start,
        end=ends[0],
        banned=tuple(sorted(token for token in banned if 0 <= token < vocabulary)),
        forced_first=given.get("forced_bos_token_id"),
        max_length=max_length,
        length_penalty=length_penalty,
        early_stopping=given.get("early_stopping", False),
        ignored=tuple(ignored),
    )


def _ends(given: dict[str, Any]) -> list[int]:
    end = given.get("eos_token_id", [])
    return end if isinstance(end, list) else [end]


def _ignored(given: dict[str, Any], idle_values: dict[str, Any]) -> list[str]:
    return [f"{k}={given[k]}" for k, idle in idle_values.items() if given.get(k, idle) != idle]
