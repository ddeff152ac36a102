"""A checkpoint's tokenizer, as files that standard libraries load, and the recipe that uses them.

All of the model's own text stays in the files, so none of it can become code in the recipe.
"""

import json
from typing import Any

from hwsim.circuit.top_level import Circuit
from hwsim.export.rendering import Files, render
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.tokenizer import (
    CLEANED_UP,
    Tokenizer,
    hide_special_pieces,
    is_unigram,
    respelled,
    verbatim_pipeline,
)

EXAMPLE = "The house is wonderful."
_MARIAN_FILES = ("source.spm", "target.spm", "vocab.json", "target_vocab.json")


def tokenizer_files(circuit: Circuit, checkpoint: Checkpoint) -> tuple[Files, str]:
    """The files under `tokenizer/`, and the part of the README that tells how to use them."""
    tokenizer, task = checkpoint.tokenizer, checkpoint.architecture.task
    if not tokenizer.files:
        return {}, "This checkpoint has no tokenizer."
    if tokenizer.kind == "marian":
        files, prefix, rules = _marian(tokenizer)
    else:
        files, prefix, rules = _pipeline(tokenizer, verbatim=task == "language_model")
    prefix_tokens = tokenizer.prefix_tokens()
    if task == "translation":
        files["prefix.json"] = _json({"text": prefix, "ids": prefix_tokens})
    if task == "classification":
        files["labels.json"] = _json(checkpoint.labels)
    if task == "language_model":
        example_tokens = tokenizer.encode_text(EXAMPLE)
    else:
        [example_tokens] = tokenizer.encode([EXAMPLE])
    recipe = render(
        "tokenizer.md",
        circuit,
        task=task,
        kind=tokenizer.kind,
        prefix=json.dumps(tokenizer.prefix),
        prefix_tokens=prefix_tokens,
        cleaned_up=CLEANED_UP if tokenizer.settings["clean_up_tokenization_spaces"] else (),
        example=EXAMPLE,
        example_tokens=example_tokens,
        **rules,
    )
    return {f"tokenizer/{name}": content for name, content in files.items()}, recipe


def _pipeline(tokenizer: Tokenizer, verbatim: bool) -> tuple[Files, str, dict[str, Any]]:
    """The files, the prefix as they spell it, and what the recipe must follow."""
    pipeline, specials = verbatim_pipeline(tokenizer.files), set()
    if verbatim:
        splits = tokenizer.settings["split_special_tokens"]
    elif is_unigram(pipeline):
        specials, splits = hide_special_pieces(pipeline), False
    else:
        splits = True
    rules = {"splits_specials": splits, "is_respelled": bool(specials)}
    return {"tokenizer.json": _json(pipeline)}, respelled(tokenizer.prefix, specials), rules


def _marian(tokenizer: Tokenizer) -> tuple[Files, str, dict[str, Any]]:
    settings = tokenizer.settings
    added = {int(n): token for n, token in settings["added_tokens_decoder"].items()}
    special = {settings[key] for key in ("eos_token", "unk_token", "pad_token")}
    special |= {token["content"] for token in added.values() if token["special"]}
    words = [token for token in added.values() if not token["special"]]
    tokens = {
        "end": settings["eos_token"],
        "unknown": settings["unk_token"],
        "special": sorted(special),
        "added": {token["content"]: n for n, token in added.items()},
        "words": [token["content"] for token in words],
        "single_words": [token["content"] for token in words if token["single_word"]],
    }
    files: Files = {n: tokenizer.files[n] for n in _MARIAN_FILES if n in tokenizer.files}
    rules = {"has_words": bool(words), "has_target_vocabulary": "target_vocab.json" in files}
    return files | {"tokens.json": _json(tokens)}, tokenizer.prefix, rules


def _json(content: Any) -> str:
    return json.dumps(content) + "\n"
