"""Each limit holds wherever its quantity is taken."""

import pytest

import hwsim
from hwsim import InputError
from hwsim.files.corpus import MAX_LINE_CHARACTERS
from hwsim.ir.tokenizer import Tokenizer
from hwsim.report import estimates
from tests.tiny_models import tiny_calibration, tiny_checkpoint, tiny_folder, tiny_model

TEXT = ["Snow fell."]
TAKERS = {
    "estimate": lambda out, **given: hwsim.estimate(tiny_checkpoint("t5"), TEXT, **given),
    "estimate_config": lambda out, **given: hwsim.estimate_config(tiny_folder("t5"), **given),
    "sweep": lambda out, **given: hwsim.sweep(tiny_folder("t5"), out=out, **given),
    "search": lambda out, **given: hwsim.search(
        tiny_folder("t5"), max_bleu_loss=1, out=out, **given
    ),
    "generate": lambda out, **given: hwsim.generate(
        hwsim.Design(), out=out, top="accelerator", checkpoint=tiny_checkpoint("t5"), **given
    ),
}


@pytest.mark.parametrize("function", TAKERS)
@pytest.mark.parametrize(
    ("key", "value"), [("beam", 65), ("beam", 0), ("beam", 1.5), ("batch", 4097), ("batch", 0)]
)
def test_the_beam_and_the_batch(function, key, value, tmp_path):
    with pytest.raises(InputError, match=f"the {key} cannot be {value}: give 1 to"):
        TAKERS[function](tmp_path, **{key: value})


def test_the_longest_translation_to_cost():
    assert hwsim.estimate_config(tiny_folder("t5"), output_tokens=256).workload.tokens == 256
    with pytest.raises(InputError, match="output_tokens cannot be 257: give 1 to 256"):
        hwsim.estimate_config(tiny_folder("t5"), output_tokens=257)
    positions = tiny_model("marian").generation.max_length
    with pytest.raises(InputError, match=f"only {positions} positions"):
        hwsim.estimate_config(tiny_folder("marian"), output_tokens=positions)


def test_a_huge_line_is_refused_before_it_is_tokenized(monkeypatch, tmp_path):
    checkpoint, model = tiny_checkpoint("t5"), tiny_model("t5")
    lines, path = ["Snow fell.", "a " * MAX_LINE_CHARACTERS], tmp_path / "huge.txt"
    path.write_text("\n".join(lines))
    monkeypatch.setattr(Tokenizer, "encode", lambda *_: pytest.fail("it was tokenized"))
    for call in (
        lambda: hwsim.translate(checkpoint, lines),
        lambda: hwsim.estimate(checkpoint, lines),
        lambda: hwsim.quantize(model, hwsim.Numerics(), calibration=path),
        lambda: hwsim.Learning(text=path),
        lambda: hwsim.Learning(text=tiny_calibration(), targets=path, fine_tune=True),
        lambda: hwsim.sweep(tiny_folder("t5"), source=path, references=path, out=tmp_path / "out"),
    ):
        with pytest.raises(InputError, match=r"^line 2 of .* has 65,536 characters"):
            call()


def test_an_estimate_says_what_was_cut_off():
    checkpoint = tiny_checkpoint("t5")
    assert hwsim.translate(checkpoint, TEXT).capped == 1
    cost = hwsim.estimate(checkpoint, TEXT)
    record = estimates.joined([cost.record()])
    assert cost.to_dict()["capped"] == 1
    for view in (repr(cost), estimates.as_text(record), estimates.as_markdown(record)):
        assert "cut off at the length limit" in view


def test_a_translation_to_learn_from_is_never_cut_short(tmp_path):
    (tmp_path / "source").write_text("Snow fell.")
    (tmp_path / "target").write_text("word " * 200)
    learning = hwsim.Learning(
        steps=1, fine_tune=True, text=tmp_path / "source", targets=tmp_path / "target"
    )
    with pytest.raises(InputError, match="the translation that starts 'word word"):
        hwsim.quantize(
            tiny_model("marian"),
            hwsim.Numerics(),
            calibration=tiny_calibration(),
            learning=learning,
        )
