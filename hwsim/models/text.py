"""How a model takes text: its language pair, the prefix that selects it, and its tokenizer."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import transformers
from langcodes.registry_parser import parse_registry
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import cached_file

from hwsim import defaults
from hwsim.errors import InputError
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models.config import TASKS
from hwsim.models.languages import language, parse_pair

_LANGUAGE_NAMES = {"en": "English", "de": "German", "fr": "French", "ro": "Romanian"}
_FORCED_CLEAN_UP = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


def own_pair(name: str, config: Any) -> str:
    """The pair that the model's files name, or else the usual default."""
    if all(codes := _own_languages(name)):
        if not all(map(_is_one_language, codes)):
            raise InputError(f"{name} translates {' to '.join(codes)}: give --pair, as in en-de")
        return "-".join(map(language, codes))
    pairs = list(_tasks(config))
    return pairs[0] if pairs and defaults.PAIR not in pairs else defaults.PAIR


def warning_of_another_pair(name: str, pair: str, prefix: str) -> str | None:
    """With the wrong pair a model would just score badly. A prefix chooses the target itself."""
    own, given = _own_languages(name), parse_pair(pair)
    meant = [language(o) if _is_one_language(o) else g for o, g in zip(own, given, strict=True)]
    if meant[0] != given[0] or (meant[1] != given[1] and not prefix):
        right = "-".join(meant)
        return f"warning: {name} translates {right}, not {pair}; add --pair {right}"
    return None


def task_settings(config: Any, pair: str) -> dict[str, Any]:
    """What the config says of translating this pair: T5's prefix, and generation settings."""
    return _tasks(config).get("-".join(parse_pair(pair)), {})


def choose_prefix(name: str, config: Any, pair: str) -> str:
    """The text before each source that tells the model which translation to do."""
    if config.model_type == "marian":
        return _language_token(name, pair)
    if config.model_type != "t5":
        return ""
    tasks, languages = _tasks(config), parse_pair(pair)
    if "-".join(languages) in tasks:
        return str(task_settings(config, pair).get("prefix", ""))
    names = [_LANGUAGE_NAMES.get(code) for code in languages]
    if not tasks and all(names):
        return "translate {} to {}: ".format(*names)
    raise InputError(
        f"the model has no prefix for {pair}: use one of its pairs ({', '.join(tasks)}), or add "
        f"task_specific_params.translation_{'_to_'.join(languages)}.prefix to its config.json"
    )


def read_tokenizer(name: str, config: Any, prefix: str) -> Tokenizer:
    is_marian = config.model_type == "marian"
    # Read first, since transformers does not say which one is missing.
    needed = ("source.spm", "target.spm", "vocab.json") if is_marian else ()
    files = {file: _read(name, file) for file in needed}
    loaded = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    settings: dict[str, Any] = {"unk_token": str(loaded.unk_token)} if loaded.unk_token else {}
    clean_up = loaded.clean_up_tokenization_spaces
    if is_marian:
        if loaded.separate_vocabs:
            files["target_vocab.json"] = json.dumps(loaded.target_encoder).encode()
        settings |= _marian_tokens(loaded)
    else:
        # With no tokenizer files at all, transformers makes one that knows only the special tokens.
        if len(loaded) <= len(loaded.all_special_tokens) + 1:
            raise InputError(
                f"{name} has no tokenizer files: save its tokenizer in the same folder"
            )
        if not loaded.is_fast:
            raise InputError(
                f"{name} has a {type(loaded).__name__}, which is not supported: use a model whose "
                "tokenizer can be saved as a tokenizer.json"
            )
        files["tokenizer.json"] = loaded.backend_tokenizer.to_str().encode()
        if TASKS[config.model_type] != "translation":
            files["tokenizer.json"] = _within_vocabulary(name, files["tokenizer.json"], config)
        if loaded.split_special_tokens:
            settings["split_special_tokens"] = True
        if type(loaded.backend_tokenizer.model).__name__ == "BPE":
            clean_up = clean_up and getattr(loaded, _FORCED_CLEAN_UP, False)
    text = json.dumps(settings | {"clean_up_tokenization_spaces": bool(clean_up)})
    files["tokenizer_config.json"] = text.encode()
    tokenizer = Tokenizer("marian" if is_marian else "tokenizers", prefix, files)
    tokenizer.encode(["a"])  # Its files are parsed on first use.
    return tokenizer


def segment_separator(name: str) -> int | None:
    """The token after which a pair's second segment starts, or None if there is only one."""
    pair = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)("a", "b")
    tokens, segments = pair["input_ids"], pair.get("token_type_ids", [])
    if not any(segments):
        return None
    first = segments.count(0)
    if segments[first:] != [1] * (len(tokens) - first) or tokens[first - 1] in tokens[: first - 1]:
        raise InputError(
            f"{name} gives a pair the token_type_ids {segments}, which is not supported: use a "
            "tokenizer that gives 0 up to the first separator, and 1 after it"
        )
    return int(tokens[first - 1])


def _within_vocabulary(name: str, tokenizer_json: bytes, config: Any) -> bytes:
    """Without the added tokens that the model has no embedding for, such as a late [PAD]."""
    pipeline = json.loads(tokenizer_json)
    if (pieces := len(pipeline["model"]["vocab"])) > config.vocab_size:
        raise InputError(
            f"the tokenizer of {name} has {pieces:,} tokens, and the model has only "
            f"{config.vocab_size:,}: use the tokenizer that it was trained with"
        )
    known = [token for token in pipeline["added_tokens"] if token["id"] < config.vocab_size]
    return json.dumps(pipeline | {"added_tokens": known}, ensure_ascii=False).encode()


def _marian_tokens(loaded: Any) -> dict[str, Any]:
    added = {
        n: {
            "content": token.content,
            "single_word": token.single_word,
            "special": token.content in loaded.all_special_tokens,
        }
        for n, token in loaded.added_tokens_decoder.items()
    }
    ends = {"eos_token": str(loaded.eos_token), "pad_token": str(loaded.pad_token)}
    return ends | {"added_tokens_decoder": added}


def _language_token(name: str, pair: str) -> str:
    """A Marian model of several target languages has a token, such as >>por<<, for each."""
    added = get_tokenizer_config(name).get("added_tokens_decoder", {}).values()
    tokens = {*json.loads(_read(name, "vocab.json")), *(token["content"] for token in added)}
    codes = sorted(t[2:-2] for t in tokens if t.startswith(">>") and t.endswith("<<"))
    if not codes:
        return ""
    source, target = parse_pair(pair)
    fitting = [code for code in codes if language(code) == target]
    spelling = pair.lower().replace("_", "-")
    exact = [code for code in fitting if spelling.endswith("-" + code.lower().replace("_", "-"))]
    if exact or len(fitting) == 1:
        return f">>{max(exact or fitting, key=len)}<< "
    choices = fitting or codes
    raise InputError(
        f"{name} has {'several tokens' if fitting else 'no token'} for the target of {pair}: "
        f"choose from {', '.join(choices)}, as in --pair {source}-{choices[0]}"
    )


def _tasks(config: Any) -> dict[str, dict[str, Any]]:
    tasks = getattr(config, "task_specific_params", None) or {}
    return {
        "-".join(map(language, task.removeprefix("translation_").split("_to_"))): settings
        for task, settings in tasks.items()
        if task.startswith("translation_")
    }


def _own_languages(name: str) -> list[str]:
    settings = get_tokenizer_config(name)
    return [settings.get(key) or "" for key in ("source_lang", "target_lang")]


def _is_one_language(code: str) -> bool:
    """Not a list such as de+nl, nor a group such as ROMANCE, mul or gem."""
    return language(code) in _single_languages()


@cache
def _single_languages() -> set[str]:
    languages = (entry for entry in parse_registry() if entry.get("Type") == "language")
    return {e["Subtag"] for e in languages if e.get("Scope") not in ("collection", "special")}


def _read(name: str, file: str) -> bytes:
    return Path(str(cached_file(name, file))).read_bytes()
