import io
import subprocess
import sys
from itertools import permutations
from urllib.error import URLError

import pytest
from sacrebleu.dataset import DATASETS

from hwsim.errors import InputError
from hwsim.quantization.calibration.text import calibration_text
from hwsim.tasks.translation.testset import TestSet, load_testset


@pytest.fixture
def wmt14_folder(tmp_path, monkeypatch):
    """Where sacreBLEU keeps wmt14/full: empty, and with no network to fill it."""

    def unreachable(url):
        raise URLError("Name or service not known")

    monkeypatch.setattr("urllib.request.urlopen", unreachable)
    monkeypatch.setattr(DATASETS["wmt14/full"], "_outdir", str(tmp_path))
    monkeypatch.setattr(DATASETS["wmt14/full"], "_rawdir", str(tmp_path / "raw"))
    return tmp_path


def test_a_named_set_comes_through_sacrebleu(wmt14_folder):
    for field in DATASETS["wmt14/full"].fieldnames("en-de"):
        (wmt14_folder / f"wmt14_full.en-de.{field}").write_text(f"{field} 1\n{field} 2\n")
    assert load_testset("en-de", name="wmt14/full") == TestSet(
        "wmt14/full", ["src 1", "src 2"], [["ref 1", "ref 2"]], caveat=None
    )


def test_no_network_is_one_line(wmt14_folder):
    with pytest.raises(InputError, match=r"^cannot download .*not known.*set SACREBLEU.*$"):
        load_testset("en-de", name="wmt14/full")


def test_a_corrupt_download_is_refused(wmt14_folder, monkeypatch):
    monkeypatch.setattr("urllib.request.urlopen", lambda url: io.BytesIO(b"a login page"))
    with pytest.raises(InputError, match="failed its checks; delete"):
        load_testset("en-de", name="wmt14/full")


def test_own_files_with_two_references_and_a_limit(tmp_path):
    texts = {"talk.en": "a\n\nb\nc\n", "one.de": "A\n\nB\nC\n", "two.de": "X\n\nY\nZ"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    source, *references = (tmp_path / name for name in texts)
    assert load_testset("en-de", source=source, references=references, limit=2) == TestSet(
        "talk.en", ["a", "b"], [["A", "B"], ["X", "Y"]], caveat=None
    )


def test_accents_stored_apart_from_their_letters_are_joined(tmp_path):
    path = tmp_path / "mac.txt"
    path.write_text("scho\N{COMBINING DIAERESIS}n m²", encoding="utf-8")
    loaded = load_testset("en-de", source=path, references=[path])
    assert (loaded.sources, loaded.references) == (["sch\xf6n m²"], [["sch\xf6n m²"]])


def test_a_limit_does_not_hide_unequal_files(tmp_path):
    (tmp_path / "en").write_text("a\nb\nc\n")
    (tmp_path / "de").write_text("A\nB\n")
    with pytest.raises(InputError, match="differ in length"):
        load_testset("en-de", source=tmp_path / "en", references=[tmp_path / "de"], limit=1)


@pytest.mark.parametrize(
    ("pair", "options", "message"),
    [
        ("en-de", {"name": "WMT14-full"}, "did you mean 'wmt14/full'"),
        ("en-de", {"name": "zzz"}, "no test set 'zzz'; `sacrebleu --list`"),
        ("en-de", {"name": __file__}, "give a file with --source"),
        ("en-ro", {"name": "wmt14/full"}, "no pair 'en-ro'; choose from .*en-de"),
        ("en-de", {"name": "wmt14/full", "source": "a"}, "two test sets"),
        ("en-de", {"source": "a"}, "add --reference"),
        ("en-de", {"references": ["a"]}, "add --source"),
        ("en-de", {"limit": 0}, "--limit 1 or more"),
        ("en-ro", {}, "not 'en-ro'; give --testset"),
        ("en-en", {}, "not 'en-en'"),
        ("german", {}, "is not a language pair"),
    ],
)
def test_bad_choices_name_the_cure(wmt14_folder, pair, options, message):
    with pytest.raises(InputError, match=message):
        load_testset(pair, **options)


@pytest.mark.parametrize(("source", "target"), list(permutations(["en", "de", "fr"], 2)))
def test_the_sample_is_aligned_and_labelled(source, target):
    sample = load_testset(f"{source}-{target}")
    assert "model-written and too small to decide on" in sample.caveat
    assert len(set(sample.sources)) == 200
    for sentence, translation in zip(sample.sources, *sample.references, strict=True):
        assert ("?" in sentence) == ("?" in translation)
        assert 0.5 < len(sentence) / len(translation) < 2


def test_the_built_in_calibration_text_is_not_the_scored_text():
    calibration = set(calibration_text(None, "en", 1000))
    assert len(calibration) == 200
    assert calibration.isdisjoint(load_testset("en-de").sources)


def test_calibration_is_a_seeded_shuffle_that_larger_counts_extend(tmp_path):
    lines = [f"sentence {number}" for number in range(50)]
    clean, spaced = tmp_path / "clean", tmp_path / "spaced"
    clean.write_text("\n".join(lines))
    spaced.write_text("\n\n".join(lines))
    everything = calibration_text(clean, "de", 80)
    assert everything != lines
    assert sorted(everything) == sorted(lines)
    for count in (1, 7, 49):
        assert calibration_text(spaced, "de", count) == everything[:count]


def test_calibration_without_usable_text_is_refused(tmp_path):
    (tmp_path / "blank").write_text("\n\n")
    with pytest.raises(InputError, match="holds no text"):
        calibration_text(tmp_path / "blank", "en", 8)
    with pytest.raises(InputError, match="is English, not 'de'; give --calibration"):
        calibration_text(None, "de", 8)


def test_reading_text_imports_nothing_heavy():
    code = "import sys, hwsim.tasks.translation.testset\n"
    code += "print({'torch', 'sacrebleu'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
