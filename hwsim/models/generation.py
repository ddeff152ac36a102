"""A model's generation settings: those that hwsim follows, and those that it only names."""

from pathlib import Path
from typing import Any

from hwsim.design.limits import MAX_TOKENS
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


def read_generation(
    name: str | Path, config: Any, settings: dict[str, Any], vocabulary: int
) -> Generation:
    given = {key: value for key, value in settings.items() if value is not None}
    start = given.get("decoder_start_token_id", given.get("bos_token_id"))
    end = given.get("eos_token_id", [])
    ends = end if isinstance(end, list) else [end]
    if start is None or len(ends) != 1:
        raise InputError(f"{name} needs decoder_start_token_id and one eos_token_id in its config")
    # transformers lets suppress_tokens ban the end token, but not bad_words_ids.
    bad_words = [word for word in given.get("bad_words_ids", []) if word != ends]
    if any(len(word) != 1 for word in bad_words):
        raise InputError(f"{name} bans whole phrases in bad_words_ids: ban single tokens only")
    banned = {word[0] for word in bad_words} | set(given.get("suppress_tokens", []))
    ignored = [f"{k}={given[k]}" for k, idle in _NOT_FOLLOWED.items() if given.get(k, idle) != idle]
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
        max_length=min(getattr(config, "max_position_embeddings", MAX_TOKENS), MAX_TOKENS),
        length_penalty=length_penalty,
        early_stopping=given.get("early_stopping", False),
        ignored=tuple(ignored),
    )
