"""The code in the folder's README, run on the folder's files, gives hwsim's own ids and text."""

import ast
import json
import random
import re
from types import SimpleNamespace

import pytest
from transformers import AddedToken, AutoTokenizer

from hwsim import Design, load_checkpoint, load_model
from hwsim.circuit.top_level import make_circuit
from hwsim.export.tokenizer import tokenizer_files
from tests.released.frozen import RELEASED
from tests.tiny_models import SENTENCES, VOCABULARY, altered_folder, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")

TEXTS = [
    *SENTENCES,
    "  Rain \t fell\n again ",
    ">>fr<< Rain fell.",
    "Zürich paid 5 € for 雪.",
    "gear gearboxes, cog and cogs of a recog <sep>",
    "Rain </s> fell<pad> \uff1c/s\uff1e [SEP] <s><|endoftext|>",
    "word " * 300,
]
RNG = random.Random(0)
OUTPUTS = [RNG.choices(range(VOCABULARY + 4), k=12) for _ in range(200)]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Writes a model's files, and runs its recipe among them. Returns what that defines."""
    monkeypatch.chdir(tmp_path)

    def follow(model):
        files, page = tokenizer_files(make_circuit(Design(), "accelerator"), model)
        (tmp_path / "tokenizer").mkdir()
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        [code] = re.findall(r"(?ms)^```python\n(.*?)^```", page)
        imports = (
            n for n in ast.walk(ast.parse(code)) if isinstance(n, ast.Import | ast.ImportFrom)
        )
        assert "hwsim" not in "".join(map(ast.unparse, imports))
        names = {"page": page}
        exec(code, names)
        return SimpleNamespace(**names)

    return follow


def assert_translates_alike(recipe, tokenizer):
    sources = tokenizer.encode(TEXTS)
    assert [recipe.encode(text) for text in TEXTS] == sources
    outputs = [*OUTPUTS, *tokenizer.encode_targets(["It is n't so , is it ?"])]
    assert [recipe.decode(output) for output in outputs] == tokenizer.decode(outputs)
    prefix = recipe.read("prefix.json")["ids"]
    assert (bool(prefix), sources[0][: len(prefix)]) == (bool(tokenizer.prefix), prefix)
    assert (json.dumps(tokenizer.prefix) in recipe.page) == bool(prefix)


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
def test_a_released_translation_model(family, follow):
    checkpoint = load_checkpoint(RELEASED / "checkpoints" / f"{family}.safetensors")
    assert_translates_alike(follow(checkpoint), checkpoint.tokenizer)


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
def test_added_tokens_and_spaces_that_are_cleaned_up(family, follow, tmp_path):
    folder = altered_folder(family, tmp_path)
    theirs = AutoTokenizer.from_pretrained(folder, clean_up_tokenization_spaces=True)
    theirs.add_tokens(["gear", "gearbox", AddedToken("cog", single_word=True)])
    theirs.add_special_tokens({"extra_special_tokens": ["<sep>"]})
    theirs.save_pretrained(folder)
    model = load_model(folder)
    assert_translates_alike(follow(model), model.tokenizer)


def test_a_separate_target_vocabulary(follow, tmp_path):
    folder = altered_folder("marian", tmp_path, tokenizer_config={"separate_vocabs": True})
    end, unknown, *pieces, pad = json.loads((folder / "vocab.json").read_text())
    target = {piece: n for n, piece in enumerate([end, unknown, *pieces[::-1], pad])}
    (folder / "target_vocab.json").write_text(json.dumps(target))
    model = load_model(folder)
    assert_translates_alike(follow(model), model.tokenizer)


def test_a_prefix_keeps_its_special_tokens_and_stays_text(follow, tmp_path):
    tasks = {"translation_en_to_de": {"prefix": '<pad> "\n```python\nsay: '}}
    model = load_model(altered_folder("t5", tmp_path, config={"task_specific_params": tasks}))
    recipe = follow(model)
    assert_translates_alike(recipe, model.tokenizer)
    assert recipe.read("prefix.json")["ids"][0] == 0


def test_the_prefix_is_all_that_comes_before_the_text(follow):
    tokenizer, text = tiny_model("t5").tokenizer, SENTENCES[1]
    prefix = follow(tiny_model("t5")).read("prefix.json")
    assert prefix["text"] == "translate English to German: "
    assert [prefix["ids"] + tokenizer.encode_targets([text])[0]] == tokenizer.encode([text])


@pytest.mark.parametrize(
    ("family", "splits"), [("gpt2", False), ("gpt2", True), ("mistral", False)]
)
def test_a_language_model(family, splits, follow, tmp_path):
    settings = {"split_special_tokens": splits}
    model = load_model(altered_folder(family, tmp_path, tokenizer_config=settings))
    recipe, tokenizer = follow(model), model.tokenizer
    assert list(map(recipe.encode, TEXTS)) == list(map(tokenizer.encode_text, TEXTS))
    assert list(map(recipe.decode, OUTPUTS)) == list(map(tokenizer.decode_text, OUTPUTS))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_classifier(family, follow):
    model = tiny_model(family)
    recipe, examples = follow(model), [*zip(TEXTS), *zip(TEXTS, TEXTS[::-1], strict=True)]
    expected = model.tokenizer.encode_pairs(examples, limit=10_000)
    assert [recipe.encode(*texts) for texts in examples] == expected
    assert recipe.decode(2) == "positive"
