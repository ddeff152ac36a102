import pytest

from hwsim import InputError
from hwsim.quantization.calibration.examples import calibration_examples, text_windows
from tests.tiny_models import tiny_model


def test_windows_are_spread_over_the_whole_text(tmp_path):
    model, path = tiny_model("gpt2"), tmp_path / "text"
    path.write_text("a" * 3000 + "b" * 3000 + "c" * 3000)
    texts = [model.tokenizer.decode_text(w) for (w,) in text_windows(model, path, [8, 8, 8])]
    assert texts == ["a" * 8, "b" * 8, "c" * 8]


def test_windows_begin_both_with_and_without_the_start_token():
    model = tiny_model("mistral")
    start = model.tokenizer.encode_text("a")[0]
    windows = [window for (window,) in calibration_examples(model, None)]
    assert {window[0] == start for window in windows} == {True, False}
    assert {len(window) for window in windows} == {model.generation.max_length}


def test_the_built_in_text_has_single_texts_and_pairs_that_fit_a_classifier():
    model = tiny_model("bert")
    separator = model.tokenize(["a"])[0][-1]
    sequences = [sequence for (sequence,) in calibration_examples(model, None)]
    assert {sequence.count(separator) for sequence in sequences} == {1, 2}
    assert max(map(len, sequences)) == model.generation.max_length
    assert {sequence[-1] for sequence in sequences} == {separator}


def test_a_table_of_examples_calibrates_as_its_texts_do(tmp_path):
    (tmp_path / "table.tsv").write_text("sentence\tlabel\nRain fell.\t0\nA fine day.\t1\n")
    (tmp_path / "lines.txt").write_text("Rain fell.\n\nA fine day.\n")
    table, lines = (calibration_examples(tiny_model("bert"), p) for p in sorted(tmp_path.iterdir()))
    assert table == lines
    assert len(table) == 2


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_blank_file_is_refused(family, tmp_path):
    (tmp_path / "blank").write_text(" \n\n")
    with pytest.raises(InputError, match="holds no text"):
        calibration_examples(tiny_model(family), tmp_path / "blank")
