"""Text to token ids and back, as transformers does it, from the files that a checkpoint carries."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

from hwsim.errors import InputError
from hwsim.files.corpus import check_lines

TokenizerKind = Literal["tokenizers", "marian"]

# What `clean_up_tokenization_spaces` takes the spaces out of, in order.
CLEANED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_DEFAULT_SETTINGS = {
    "clean_up_tokenization_spaces": False,
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "pad_token": "<pad>",
    "added_tokens_decoder": {},
    "split_special_tokens": False,
}


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """docs/numerics.md lists the `files` of each `kind`.

    A special token's spelling, such as </s>, is that token in the prefix and in a language model's
    text. In a sentence to translate or classify it is ordinary text.
    """

    kind: TokenizerKind
    prefix: str
    files: dict[str, bytes] = field(repr=False)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """The model's input for each sentence, with the prefix and the special tokens."""
        return [self._codec.encode(self.prefix, _one_line(text), "source") for text in sentences]

    def encode_lines(
        self, lines: Sequence[str], limit: int, numbered: bool, task: str = "translation"
    ) -> list[list[int]]:
        """The model's input for each line. A blank one has none, and one over `limit` is refused.

        A language model's line is a prompt. A classifier's is one text, or two with a tab between.
        The message gives the line's number if the lines are `numbered` as the user knows them.
        """
        if isinstance(lines, str):
            raise InputError("the sentences are one string: give a list, with one sentence in each")
        check_lines(lines, "the sentences")
        cure = "put one sentence on each line" if task == "translation" else "shorten it"
        encoded = []
        for number, line in enumerate(lines, start=1):
            which = f"line {number}" if numbered else f"the line that starts {line[:40]!r}"
            if not line.strip():
                tokens = []
            elif task == "language_model":
                tokens = self.encode_text(line)
            elif task == "classification":
                tokens = self._encode_pair(
                    which, [text for text in line.split("\t") if text.strip()]
                )
            else:
                (tokens,) = self.encode([line])
            _check_length(which, tokens, limit, cure)
            encoded.append(tokens)
        return encoded

    def prefix_tokens(self) -> list[int]:
        """The prefix by itself, without the special tokens that begin and end every source."""
        if not self.prefix:
            return []
        *before, _ = self._codec.encode("", "", "source")
        return self._codec.encode(self.prefix.rstrip(), "", "source")[len(before) : -1]

    def encode_text(self, text: str) -> list[int]:
        """A language model's tokens for a whole text, with its white space as it stands."""
        return self._pipeline.encode_verbatim(text)

    def encode_pairs(self, examples: Sequence[Sequence[str]], limit: int) -> list[list[int]]:
        """A classifier's input for each example, which is a list of one text or two.

        A blank example has no tokens, and one of over `limit` is refused.
        """
        check_lines((max(texts, key=len, default="") for texts in examples), "the examples")
        encoded = []
        for number, texts in enumerate(examples, start=1):
            if isinstance(texts, str):
                raise InputError(f"example {number} is a string: give a list of one text or two")
            tokens = self._encode_pair(f"example {number}", texts)
            _check_length(f"example {number}", tokens, limit, "shorten it, or leave it out")
            encoded.append(tokens)
        return encoded

    def encode_targets(self, sentences: Sequence[str]) -> list[list[int]]:
        """The tokens that the model would have to yield for each sentence."""
        return [self._codec.encode("", _one_line(text), "target") for text in sentences]

    def count_unknown(self, sentences: Sequence[str]) -> list[int]:
        """How many of each sentence's tokens stand for text that the vocabulary cannot spell."""
        encoded = (self._codec.encode("", _one_line(text), "source") for text in sentences)
        return [tokens.count(self._codec.unknown) for tokens in encoded]

    def decode(self, outputs: Sequence[Sequence[int]]) -> list[str]:
        """One line of text for each output, without special tokens."""
        texts = [self._codec.decode(tokens) for tokens in outputs]
        if self.settings["clean_up_tokenization_spaces"]:
            for spaced in CLEANED_UP:
                texts = [text.replace(spaced, spaced.strip()) for text in texts]
        return [_one_line(text) for text in texts]

    def decode_text(self, tokens: Sequence[int]) -> str:
        """The text that `tokens` add to a prompt, with its white space and no special tokens."""
        return self._pipeline.decode_continuation(tokens)

    def _encode_pair(self, which: str, texts: Sequence[str]) -> list[int]:
        if len(texts) > 2:
            raise InputError(f"{which} has {len(texts)} texts: give one, or two with a tab between")
        lines = [_one_line(text) for text in texts]
        return self._pipeline.encode_pair(*lines) if any(lines) else []

    @cached_property
    def settings(self) -> dict[str, Any]:
        return _DEFAULT_SETTINGS | dict(json.loads(self.files.get("tokenizer_config.json", "{}")))

    @cached_property
    def _codec(self) -> "_Marian | _Pipeline":
        return _Marian(self.files, self.settings) if self.kind == "marian" else self._pipeline

    @cached_property
    def _pipeline(self) -> "_Pipeline":
        return _shared_pipeline(self.files["tokenizer.json"], json.dumps(self.settings))


@lru_cache(maxsize=2)
def _shared_pipeline(content: bytes, settings: str) -> "_Pipeline":
    """A model and all its checkpoints have the same one, which is slow to build."""
    return _Pipeline({"tokenizer.json": content}, json.loads(settings))


def _check_length(which: str, tokens: list[int], limit: int, cure: str) -> None:
    if len(tokens) > limit:
        raise InputError(
            f"{which} has {len(tokens)} tokens, and this model takes at most {limit}: {cure}"
        )


def _one_line(text: str) -> str:
    """Runs of white space become one space, so stray blanks and tabs change no token."""
    return " ".join(text.split())


def verbatim_pipeline(files: dict[str, bytes]) -> dict[str, Any]:
    """The content of tokenizer.json, set neither to cut nor to pad."""
    return dict(json.loads(files["tokenizer.json"]), truncation=None, padding=None)


def hide_special_pieces(pipeline: dict[str, Any]) -> set[str]:
    """Make their spellings ordinary text in a Unigram `pipeline`. Returns those spellings.

    Its special tokens are ordinary pieces too, so `encode_special_tokens` does not hide them. Each
    is respelled with a line break, which no sentence holds.
    """
    specials = set()
    for token in pipeline["added_tokens"]:
        if token["special"]:
            specials.add(token["content"])
            token.update(content="\n" + token["content"], normalized=False)
    for entry in pipeline["model"]["vocab"]:
        if entry[0] in specials:
            entry[0] = "\n" + entry[0]
    return specials


def is_unigram(pipeline: dict[str, Any]) -> bool:
    return "unk_id" in pipeline["model"]


def respelled(prefix: str, specials: set[str]) -> str:
    """A prefix keeps the special tokens that `hide_special_pieces` hid."""
    for special in specials:
        prefix = prefix.replace(special, "\n" + special)
    return prefix


def _split_specials(tokenizer: Any, splits: bool) -> None:
    """Pickling resets it. It cannot be set while another thread encodes, so that is seldom done."""
    if tokenizer.encode_special_tokens != splits:
        tokenizer.encode_special_tokens = splits


class _Pipeline:
    """A tokenizer.json, run by the tokenizers library."""

    def __init__(self, files: dict[str, bytes], settings: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        self._verbatim = Tokenizer.from_buffer(files["tokenizer.json"])
        self._verbatim.no_truncation()
        self._verbatim.no_padding()
        self._splits_specials = settings["split_special_tokens"]
        self.unknown: Any = self._verbatim.token_to_id(settings["unk_token"])
        pipeline = verbatim_pipeline(files)
        self._is_unigram = is_unigram(pipeline)
        self._specials = hide_special_pieces(pipeline) if self._is_unigram else set()
        self._encoder = Tokenizer.from_str(json.dumps(pipeline))

    def encode(self, prefix: str, text: str, side: str) -> list[int]:
        return self.encode_pair(respelled(prefix, self._specials) + text)

    def encode_pair(self, first: str, second: str = "") -> list[int]:
        _split_specials(self._encoder, not self._is_unigram)
        return list(self._encoder.encode(first, second or None).ids)

    def encode_verbatim(self, text: str) -> list[int]:
        _split_specials(self._verbatim, self._splits_specials)
        return list(self._verbatim.encode_batch_fast([text])[0].ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._verbatim.decode(list(tokens)))

    def decode_continuation(self, tokens: Sequence[int]) -> str:
        # Some decoders drop a space at the start of a text, so a word stands in for the prompt.
        word = self._verbatim.encode("a", add_special_tokens=False).ids
        return self.decode([*word, *tokens]).removeprefix(self.decode(word))


class _Marian:
    """SentencePiece splits the text, and a separate vocabulary numbers the pieces."""

    def __init__(self, files: dict[str, bytes], settings: dict[str, Any]) -> None:
        from sentencepiece import SentencePieceProcessor

        added = {int(n): token for n, token in settings["added_tokens_decoder"].items()}
        self._specials = {settings[key] for key in ("eos_token", "unk_token", "pad_token")}
        self._specials |= {token["content"] for token in added.values() if token["special"]}
        self._words = {t["content"]: t for t in added.values() if not t["special"]}
        longest_first = sorted(self._words, key=len, reverse=True)
        self._word = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

        separate = "target_vocab.json" in files
        vocabularies = {"source": "vocab", "target": "target_vocab" if separate else "vocab"}
        self._splitters, self._ids = {}, {}
        for side, vocabulary in vocabularies.items():
            self._splitters[side] = SentencePieceProcessor(model_proto=files[f"{side}.spm"])
            self._ids[side] = json.loads(files[f"{vocabulary}.json"])
        self._joiner = self._splitters["target" if separate else "source"]
        self._pieces = {n: piece for piece, n in self._ids["target"].items()}
        self._pieces |= {n: token["content"] for n, token in added.items()}
        for ids in self._ids.values():
            ids.update({token["content"]: n for n, token in added.items()})
        self._end, self._unknown = settings["eos_token"], settings["unk_token"]
        self.unknown = self._ids["source"][self._unknown]

    def encode(self, prefix: str, text: str, side: str) -> list[int]:
        ids, text = self._ids[side], prefix + text
        # A multilingual model is told its target language by a leading token such as >>fr<<.
        codes = re.findall(r"^>>.*?<<", text)
        pieces = []
        for part in self._split_at_words(text.removeprefix("".join(codes))):
            if part in self._words:
                pieces.append(part)
            else:
                pieces += self._splitters[side].encode(part, out_type=str)
        pieces = [self._unknown if piece in self._specials else piece for piece in pieces]
        return [ids.get(piece, ids[self._unknown]) for piece in [*codes, *pieces, self._end]]

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = [self._pieces[token] for token in tokens if token in self._pieces]
        text = self._joiner.decode_pieces([p for p in pieces if p not in self._specials])
        return str(text).replace("\N{LOWER ONE EIGHTH BLOCK}", " ")

    def _split_at_words(self, text: str) -> list[str]:
        """Cut out the added words. A `single_word` inside a longer one rejoins its neighbour."""
        parts = self._word.split(text)
        for i in range(1, len(parts), 2):
            left, word, right = parts[i - 1 : i + 2]
            if self._words[word]["single_word"]:
                if left and not left.endswith(" "):
                    parts[i - 1 : i + 1] = left + word, ""
                elif right and not right.startswith(" "):
                    parts[i : i + 2] = "", word + right
        return parts
