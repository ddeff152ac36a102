"""Text to token ids and back, from the files that a checkpoint carries."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

_MARIAN_SPECIALS = ("</s>", "<unk>", "<pad>")


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """`tokenizers` needs tokenizer.json. `marian` needs source.spm and vocab.json."""

    kind: Literal["tokenizers", "marian"]
    prefix: str
    files: dict[str, bytes] = field(repr=False)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """The model's input for each sentence, with the prefix and the special tokens."""
        # Runs of white space become one space, so stray blanks and tabs change no token.
        texts = [self.prefix + " ".join(sentence.split()) for sentence in sentences]
        if self.kind == "marian":
            return [self._encode_marian(text, "source.spm") for text in texts]
        return [encoding.ids for encoding in self._pipeline.encode_batch(texts)]

    def encode_targets(self, sentences: Sequence[str]) -> list[list[int]]:
        """The tokens that the model would have to yield for each sentence."""
        texts = [" ".join(sentence.split()) for sentence in sentences]
        if self.kind == "marian":
            return [self._encode_marian(text, "target.spm") for text in texts]
        return [encoding.ids for encoding in self._pipeline.encode_batch(texts)]

    def decode(self, outputs: Sequence[Sequence[int]]) -> list[str]:
        """One line of text for each output, without special tokens."""
        if self.kind == "marian":
            joined = ("".join(self._pieces.get(token, "") for token in ids) for ids in outputs)
            texts = [text.replace("\N{LOWER ONE EIGHTH BLOCK}", " ") for text in joined]
        else:
            texts = self._pipeline.decode_batch([list(ids) for ids in outputs])
        return [" ".join(text.split()) for text in texts]

    def _encode_marian(self, text: str, model: str) -> list[int]:
        # A multilingual model is told its target language by a leading token such as >>fr<<.
        code = re.match(r">>.+?<<", text)
        pieces = [code[0]] if code else []
        pieces += self._splitters[model].encode(text[code.end() if code else 0 :], out_type=str)
        unknown = self._vocabulary["<unk>"]
        return [self._vocabulary.get(piece, unknown) for piece in [*pieces, "</s>"]]

    @cached_property
    def _pipeline(self) -> Any:
        import tokenizers

        pipeline = tokenizers.Tokenizer.from_buffer(self.files["tokenizer.json"])
        pipeline.no_truncation()
        pipeline.no_padding()
        return pipeline

    @cached_property
    def _splitters(self) -> dict[str, Any]:
        from sentencepiece import SentencePieceProcessor

        models = (name for name in self.files if name.endswith(".spm"))
        return {name: SentencePieceProcessor(model_proto=self.files[name]) for name in models}

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return dict(json.loads(self.files["vocab.json"]))

    @cached_property
    def _pieces(self) -> dict[int, str]:
        return {n: piece for piece, n in self._vocabulary.items() if piece not in _MARIAN_SPECIALS}
