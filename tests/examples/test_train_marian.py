import gzip
import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

from examples import train_marian

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

PAIRS = {"Dog runs.": "Hund läuft.", "A book.": "Ein Buch.", "Chess?": "Schach?"}


@pytest.fixture
def train(tmp_path, monkeypatch):
    tiny = train_marian.Preset(1, 32, 2, 32, 60, dropout=0.0, batch_tokens=60, learning_rate=1e-2)
    monkeypatch.setitem(train_marian.PRESETS, "small", tiny)

    def run(name, copies):
        texts = {
            "train.en.gz": copies * [*PAIRS],
            "train.de.gz": copies * [*PAIRS.values()],
            "val.en.gz": PAIRS,
            "val.de.gz": PAIRS.values(),
        }
        for file, lines in texts.items():
            (tmp_path / file).write_bytes(gzip.compress("\n".join(lines).encode()))
        files = [str(tmp_path / file) for file in texts]
        options = ["--train", *files[:2], "--validation", *files[2:], "--epochs", "1"]
        train_marian.main([*options, "--out", str(tmp_path / name)])
        return tmp_path / name

    return run


def test_it_learns_and_saves_the_opus_mt_layout(train):
    folder = train("petit modèle", copies=120)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokens = model.generate(**tokenizer([*PAIRS], padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(tokens, skip_special_tokens=True) == [*PAIRS.values()]

    vocabulary = json.loads((folder / "vocab.json").read_bytes())
    pad = len(vocabulary) - 1
    assert [vocabulary[piece] for piece in ("</s>", "<unk>", "<pad>")] == [0, 1, pad]
    assert model.generation_config.decoder_start_token_id == pad
    assert model.generation_config.bad_words_ids == [[pad]]
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert not model.lm_head.weight[pad].any()
    assert model.final_logits_bias[0, :pad].all()


def test_the_same_seed_gives_the_same_weights(train):
    first, second = (train(name, copies=3) / "model.safetensors" for name in "ab")
    assert first.read_bytes() == second.read_bytes()


def test_the_paper_preset_has_110_million_parameters(tmp_path):
    train_marian.main(["--preset", "paper", "--config-only", "--out", str(tmp_path)])
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]
    with torch.device("meta"):
        model = AutoModelForSeq2SeqLM.from_config(AutoConfig.from_pretrained(tmp_path))
    learned = [weight for name, weight in model.named_parameters() if "positions" not in name]
    assert round(sum(map(torch.numel, learned)) / 1e6) == 110
