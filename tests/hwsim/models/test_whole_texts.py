"""The tokens of language models and classifiers, against those of transformers."""

import io
import json
import pickle

import pytest
import sentencepiece
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer

from hwsim import InputError
from hwsim.models.loading import load_tokenizer
from tests.tiny_models import (
    CLASSIFIERS,
    LANGUAGE_MODELS,
    SENTENCES,
    altered_folder,
    tiny_folder,
    tiny_model,
)

TEXT = " = Rain = \n\n  It fell <unk> on\tZürich , 雪 </s><s> and <|endoftext|> all .\r\n "


def without_tokenizer(family, tmp_path, **tokenizer_config):
    folder = altered_folder(family, tmp_path, config={"vocab_size": 400})
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return folder


def with_vocabulary_and_merges(tmp_path):
    folder, trained = without_tokenizer("gpt2", tmp_path), ByteLevelBPETokenizer()
    trained.train_from_iterator(SENTENCES * 2, 300, 1, False, ["<|endoftext|>"])
    trained.save_model(str(folder))
    return folder


def with_piece_model(tmp_path):
    folder = without_tokenizer(
        "llama", tmp_path, tokenizer_class="LlamaTokenizer", add_bos_token=True
    )
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=proto,
        vocab_size=300,
        model_type="bpe",
        byte_fallback=True,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(proto.getvalue())
    return folder


@pytest.mark.parametrize("family", LANGUAGE_MODELS)
@pytest.mark.parametrize("split", [False, True])
def test_a_whole_text_has_the_tokens_that_transformers_gives(family, split, tmp_path):
    folder = altered_folder(family, tmp_path, tokenizer_config={"split_special_tokens": split})
    ours = pickle.loads(pickle.dumps(load_tokenizer(folder)))
    assert ours.encode_text(TEXT) == AutoTokenizer.from_pretrained(folder).encode(TEXT)
    assert (0 in ours.encode_text(TEXT)) != split


@pytest.mark.parametrize("write", [with_vocabulary_and_merges, with_piece_model])
def test_older_files_encode_alike_and_a_continuation_keeps_its_spaces_and_bytes(write, tmp_path):
    folder = write(tmp_path)
    ours = load_tokenizer(folder)
    assert ours.encode_text(TEXT) == AutoTokenizer.from_pretrained(folder).encode(TEXT)
    prompt = ours.encode_text("Rain fell.")
    for continuation in (" The house  is\n\twonderful , ", "雪 in Zürich", "\n"):
        whole = ours.encode_text("Rain fell." + continuation)
        assert whole[: len(prompt)] == prompt
        assert ours.decode_text(whole[len(prompt) :]) == continuation
    cut_short = ours.encode_text("Rain fell.雪")[len(prompt) : -1]
    assert set(ours.decode_text(cut_short)) == {"\N{REPLACEMENT CHARACTER}"}


def test_saved_truncation_and_padding_are_not_applied(tmp_path):
    folder = altered_folder("gpt2", tmp_path)
    theirs = AutoTokenizer.from_pretrained(folder, pad_token="<|endoftext|>")
    theirs(TEXT, truncation=True, padding="max_length", max_length=8)
    theirs.save_pretrained(folder)
    for text in ("a", TEXT):
        assert load_tokenizer(folder).encode_text(text) == theirs.encode(text)


def test_an_added_token_that_the_model_lacks_is_ordinary_text(tmp_path):
    folder = altered_folder("gpt2", tmp_path)
    AutoTokenizer.from_pretrained(folder, pad_token="[PAD]").save_pretrained(folder)
    plain = tiny_model("gpt2").tokenizer.encode_text("a [PAD]")
    assert load_tokenizer(folder).encode_text("a [PAD]") == plain


def test_a_prompt_keeps_its_white_space_and_has_a_limit():
    model = tiny_model("mistral")
    theirs = AutoTokenizer.from_pretrained(tiny_folder("mistral"))
    assert model.tokenize(["a  b ", " "]) == [theirs.encode("a  b "), []]
    assert theirs.encode("a")[0] == theirs.bos_token_id
    with pytest.raises(InputError, match=r"line 2 has 65 tokens, .* at most 64: shorten it"):
        model.tokenizer.encode_lines(["a", "a" * 63], 64, numbered=True, task="language_model")


def test_a_folder_with_only_vocab_txt(tmp_path):
    folder = without_tokenizer("bert", tmp_path, do_lower_case=False)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "rain", "Rain", "fell", "##s", "."]
    (folder / "vocab.txt").write_text("\n".join(words))
    pairs = load_tokenizer(folder).encode_pairs([("Rain fell.", "rains?")], 96)
    assert pairs == [[2, 6, 7, 9, 3, 5, 8, 1, 3]]


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_a_classifier_s_line_is_one_text_or_two(family):
    model, theirs = tiny_model(family), AutoTokenizer.from_pretrained(tiny_folder(family))
    lines = ["Rain fell.", " Rain  fell. \tNo.", "Rain fell.\t", "\t"]
    one, two = theirs.encode("Rain fell."), theirs.encode("Rain fell.", "No.")
    assert model.tokenize(lines) == [one, two, one, []]
    with pytest.raises(InputError, match="has 3 texts"):
        model.tokenize(["a\tb\tc"])
    with pytest.raises(InputError, match=r"example 2 has 1\d\d tokens"):
        model.tokenizer.encode_pairs([["a"], ["a" * 50, "b" * 50]], 96)


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_a_special_token_s_spelling_cannot_split_a_classifier_s_text(family):
    theirs = AutoTokenizer.from_pretrained(tiny_folder(family))
    text = f"a {theirs.sep_token} b {theirs.pad_token}"
    assert tiny_model(family).tokenize([text]) == [theirs.encode(text, split_special_tokens=True)]


@pytest.mark.parametrize("family", [*LANGUAGE_MODELS, *CLASSIFIERS])
def test_a_folder_without_a_tokenizer_is_refused(family, tmp_path):
    with pytest.raises(InputError, match="tokenizer"):
        load_tokenizer(without_tokenizer(family, tmp_path))
