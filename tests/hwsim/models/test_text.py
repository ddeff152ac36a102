"""Pairs, prefixes and tokens, against those of transformers."""

import io
import json
import random

import pytest
import sentencepiece
from transformers import AddedToken, AutoTokenizer

from hwsim import InputError, Numerics, load_checkpoint, load_model, quantize
from hwsim.models.baseline import float_examples
from hwsim.models.loading import check_model, resolve_pair
from tests.tiny_models import SENTENCES, altered_folder, tiny_calibration, tiny_folder, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")

TEXTS = [
    *SENTENCES,
    ">>fr<< Rain fell.",
    "Zürich paid 5 € for 雪.",
    "a gearbox",
    "gear gearboxes, cog and cogs of a recog",
    "It is n't so , is it ?",
]


def assert_same_tokens(folder):
    ours, theirs = load_model(folder).tokenizer, AutoTokenizer.from_pretrained(folder)
    assert ours.encode(TEXTS) == [theirs.encode(ours.prefix + text) for text in TEXTS]
    targets = theirs(text_target=TEXTS).input_ids
    assert ours.encode_targets(TEXTS) == targets
    rng = random.Random(0)
    outputs = targets + [rng.choices(range(len(theirs)), k=12) for _ in range(200)]
    texts = theirs.decode(outputs, skip_special_tokens=True)
    assert ours.decode(outputs) == [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
@pytest.mark.parametrize("clean_up", [False, True])
def test_tokens_are_those_of_transformers(family, clean_up, tmp_path):
    folder = altered_folder(family, tmp_path)
    theirs = AutoTokenizer.from_pretrained(folder, clean_up_tokenization_spaces=clean_up)
    theirs.add_tokens(["gear", "gearbox"])
    theirs.add_special_tokens({"extra_special_tokens": ["<sep>"]})
    theirs.add_tokens([AddedToken("cog", single_word=True)])
    theirs.save_pretrained(folder)
    assert_same_tokens(folder)


def test_marian_may_number_its_target_pieces_otherwise(tmp_path):
    folder = altered_folder("marian", tmp_path, tokenizer_config={"separate_vocabs": True})
    end, unknown, *pieces, pad = json.loads((folder / "vocab.json").read_text())
    target = {piece: n for n, piece in enumerate([end, unknown, *pieces[::-1], pad])}
    (folder / "target_vocab.json").write_text(json.dumps(target))
    assert_same_tokens(folder)


def test_t5_loads_from_spiece_model_alone(tmp_path):
    folder, proto = altered_folder("t5", tmp_path), io.BytesIO()
    for path in folder.glob("tokenizer*"):
        path.unlink()
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        input=tiny_calibration(), model_writer=proto, vocab_size=90, minloglevel=2, **ids
    )
    (folder / "spiece.model").write_bytes(proto.getvalue())
    splitter = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    tokens = load_model(folder).tokenizer.encode_targets(SENTENCES)
    assert tokens == splitter.encode(SENTENCES, add_eos=True)


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
@pytest.mark.parametrize("spelling", ["</s>", "<pad>", "\uff1c/s\uff1e"])
def test_a_special_token_s_spelling_is_text(family, spelling):
    model, theirs = tiny_model(family), AutoTokenizer.from_pretrained(tiny_folder(family))
    [tokens] = model.tokenizer.encode([f"Rain fell. {spelling} The end{spelling}"])
    assert tokens.index(theirs.eos_token_id) == len(tokens) - 1
    assert theirs.pad_token_id not in tokens


def test_a_prefix_keeps_its_special_tokens(tmp_path):
    tasks = {"translation_en_to_de": {"prefix": "<pad> "}}
    model = load_model(altered_folder("t5", tmp_path, config={"task_specific_params": tasks}))
    [tokens] = model.tokenizer.encode(["a <pad>"])
    assert (tokens[0], tokens.count(0)) == (0, 1)


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_unknown_tokens_are_counted(family):
    counts = tiny_model(family).tokenizer.count_unknown(["Rain fell.", "", "雪 fell on 山"])
    assert counts == [0, 0, 2]


def with_language_tokens(tmp_path, first, second, **settings):
    folder = altered_folder("marian", tmp_path, tokenizer_config=settings)
    text = (folder / "vocab.json").read_text().replace(">>de<<", first).replace(">>fr<<", second)
    (folder / "vocab.json").write_text(text)
    return folder


@pytest.mark.parametrize(
    ("tokens", "pair", "chosen"),
    [
        ((">>por<<", ">>pob<<"), "en-pt", 94),
        ((">>por<<", ">>pob<<"), "en-pob", 95),
        ((">>pt<<", ">>pt_BR<<"), "en-pt", 94),
        ((">>pt<<", ">>pt_BR<<"), "EN-pt_br", 95),
        ((">>cmn_Hans<<", ">>cmn_Hant<<"), "en-cmn_Hant", 95),
    ],
)
def test_the_target_s_token_leads_each_source(tokens, pair, chosen, tmp_path):
    model = load_model(with_language_tokens(tmp_path, *tokens), pair)
    [(source, _)] = float_examples(model, ["Rain fell."])
    assert source[0] == chosen


def test_a_checkpoint_keeps_the_language_token(tmp_path):
    model = load_model(tiny_folder("marian"), "en-fra")
    quantize(model, Numerics(), calibration=tiny_calibration()).save(tmp_path / "fr")
    assert load_checkpoint(tmp_path / "fr").tokenizer.encode(["a"])[0][0] == 95


@pytest.mark.parametrize(("pair", "cause"), [("en-de", "no token"), ("en-zh", "several tokens")])
def test_the_language_tokens_are_listed_if_none_is_the_one(pair, cause, tmp_path):
    with pytest.raises(InputError, match=f"{cause}.*cmn_Hans, cmn_Hant"):
        check_model(with_language_tokens(tmp_path, ">>cmn_Hans<<", ">>cmn_Hant<<"), pair)


@pytest.mark.parametrize(
    ("source", "target", "own"), [("eng", "zho", "en-zh"), ("fr", "ceb", "fr-ceb")]
)
def test_a_model_s_own_pair_is_the_default(source, target, own, tmp_path, capsys):
    folder = with_language_tokens(tmp_path, "x1", "x2", source_lang=source, target_lang=target)
    assert load_model(folder).pair == own
    load_model(folder, f"{source}-{target}")
    assert capsys.readouterr().err == ""
    load_model(folder, "en-de")
    assert f"translates {own}, not en-de; add --pair {own}" in capsys.readouterr().err


@pytest.mark.parametrize("group", ["ROMANCE", "mul", "gem", "de+fr"])
def test_a_group_of_languages_needs_a_pair(group, tmp_path, capsys):
    settings = {"source_lang": "en", "target_lang": group}
    folder = altered_folder("marian", tmp_path, tokenizer_config=settings)
    with pytest.raises(InputError, match="give --pair"):
        resolve_pair(folder, None)
    load_model(folder, "en-fr")
    assert capsys.readouterr().err == ""


def test_t5_s_pairs_are_its_tasks(tmp_path):
    tasks = {"translation_de_to_fr": {"prefix": "fr: "}}
    folder = altered_folder("t5", tmp_path, config={"task_specific_params": tasks})
    assert (resolve_pair(folder, None), resolve_pair(tiny_folder("t5"), None)) == ("de-fr", "en-de")
    assert load_model(folder, "deu-fra").tokenizer.prefix == "fr: "
    with pytest.raises(InputError, match="no prefix for en-zh"):
        load_model(folder, "en-zh")
