import io
import json
import sys
from dataclasses import replace

import pytest
import torch

import hwsim
from hwsim.cli import main
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models.baseline import float_class_logits
from hwsim.tasks.language_model.task import LanguageModelTask
from hwsim.tasks.language_model.windows import load_windows
from tests.tiny_models import tiny_checkpoint, tiny_model

WIDE = hwsim.Numerics(weight_bits=16, activation_bits=16)
LINES = ["Rain  fell", "", "It is late.\tShe won."]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def command(name, family, *options):
        tiny_checkpoint(family, WIDE).save(tmp_path / "checkpoint")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(LINES).encode())))
        capsys.readouterr()
        return main([name, str(tmp_path / "checkpoint"), *options]), *capsys.readouterr()

    return command


def test_a_prompt_is_continued_as_the_float_model_would(command):
    model = tiny_model("gpt2")
    printed = json.loads(command("run", "gpt2", "--max-new-tokens=4", "--json")[1])

    def generated(prompt):
        whole = model.module.generate(torch.tensor([prompt]), max_new_tokens=4, do_sample=False)
        return whole[0, len(prompt) :].tolist()

    assert printed["tokens"] == [prompt and generated(prompt) for prompt in model.tokenize(LINES)]
    assert printed["outputs"] == list(map(model.tokenizer.decode_text, printed["tokens"]))


def test_a_text_or_a_pair_gets_the_float_model_s_label(command):
    model = tiny_model("bert")
    sequences = model.tokenizer.encode_pairs([["Rain fell"], ["It is late.", "She won."]], 96)
    first, second = (model.labels[n] for n in float_class_logits(model, sequences).argmax(-1))
    assert command("run", "bert")[1].split("\n") == [first, "", second, ""]


@pytest.mark.parametrize("family", ["llama", "bert", "marian"])
def test_the_backends_give_one_hash(family):
    options = {"max_new_tokens": 3} if family == "llama" else {}
    hashes = {
        hwsim.run(
            tiny_checkpoint(family), LINES[:2], backend=b, hash_logits=True, **options
        ).logits_sha256
        for b in ("fast", "reference", "golden")
    }
    assert [len(each) for each in hashes] == [64]


def test_a_continuation_stays_on_its_line(command, monkeypatch):
    monkeypatch.setattr(Tokenizer, "decode_text", lambda *_: "é\n\\n\x1b")
    assert command("run", "gpt2", "--max-new-tokens=1")[1] == "é\\n\\\\n\\x1b\n" * 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["translate", "gpt2"], "use hwsim run"),
        (["run", "gpt2", "--beam=2"], "--beam is for a translation model"),
        (["run", "bert", "--max-new-tokens=2"], "--max-new-tokens is for a language model"),
    ],
)
def test_another_task_s_command_or_option_is_refused(command, words, message):
    status, _, complaint = command(*words)
    assert (status, message in complaint) == (2, True)


def test_a_short_window_is_dropped_unless_it_is_the_only_one(tmp_path):
    tokenizer = tiny_model("gpt2").tokenizer
    (tmp_path / "text").write_text("Rain fell.\n")
    tokens = tokenizer.encode_text("Rain fell.\n")
    for context, expected in ((len(tokens) - 1, [tokens[:-1]]), (96, [tokens])):
        assert load_windows(tmp_path / "text", lambda: tokenizer, context, None).sources == expected


def test_a_long_context_raises_max_context():
    task = LanguageModelTask(model="any", context=4096, source_tokens=8, output_tokens=8)
    assert task.fitted(hwsim.Numerics()).max_context is None
    assert replace(task, context=5000).fitted(hwsim.Numerics()).max_context == 5000
