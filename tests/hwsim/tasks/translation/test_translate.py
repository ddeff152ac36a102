import hashlib
import subprocess
import sys

import pytest

from hwsim import InputError, translate
from hwsim.backends import open_backend
from tests.tiny_models import SENTENCES, tiny_checkpoint


def test_blank_lines_keep_their_places_and_are_not_run():
    checkpoint = tiny_checkpoint()
    plain = translate(checkpoint, SENTENCES[:2], hash_logits=True)
    spaced = translate(checkpoint, ["", SENTENCES[0], " \t", SENTENCES[1]], hash_logits=True)
    assert spaced.translations == ["", plain.translations[0], "", plain.translations[1]]
    assert spaced.source_lengths == [0, plain.source_lengths[0], 0, plain.source_lengths[1]]
    assert [output.steps > 0 for output in spaced.outputs] == [False, True, False, True]

    blank, (first, second) = hashlib.sha256().digest(), (o.digest for o in plain.outputs)
    assert spaced.logits_sha256 == hashlib.sha256(blank + first + blank + second).hexdigest()


@pytest.mark.parametrize("lines", [[], ["", " "]])
def test_nothing_to_translate(lines):
    result = translate(tiny_checkpoint(), lines)
    assert (result.translations, result.capped, result.logits_sha256) == (
        [""] * len(lines),
        0,
        None,
    )


def test_stray_white_space_changes_no_bit():
    clean, typed = (
        translate(tiny_checkpoint(), [line], hash_logits=True).logits_sha256
        for line in ("Rain fell.", "  Rain \t fell.\r")
    )
    assert clean == typed


def test_an_open_backend_can_be_used_again():
    checkpoint = tiny_checkpoint()
    backend, expected = open_backend(checkpoint), translate(checkpoint, SENTENCES, beam=2)
    for _ in range(2):
        assert translate(checkpoint, SENTENCES, backend=backend, beam=2).outputs == expected.outputs
    assert max(expected.outputs[0].live) == 2


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [
        ("Rain fell.", {}, "give a list"),
        (["Rain fell.", "rain " * 2000], {}, "line 2 has .* one sentence on each line"),
        (SENTENCES, {"beam": 0}, "give 1 to 64"),
        (SENTENCES, {"beam": 65}, "give 1 to 64"),
        (SENTENCES, {"threads": 0}, "give 1 or more"),
        (SENTENCES, {"backend": "quick"}, "choose from fast"),
    ],
)
def test_bad_input_names_the_cure(sentences, options, message):
    with pytest.raises(InputError, match=message):
        translate(tiny_checkpoint(), sentences, **options)


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_a_checkpoint_file_translates_without_torch(family, tmp_path):
    checkpoint, path = tiny_checkpoint(family), tmp_path / "tiny.safetensors"
    checkpoint.save(path)
    script = (
        "import sys, hwsim\n"
        "print(hwsim.translate(sys.argv[1], sys.argv[2:], hash_logits=True).logits_sha256)\n"
        "print(sorted({'torch', 'transformers'} & set(sys.modules)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path, *SENTENCES], text=True)
    assert printed.split() == [
        translate(checkpoint, SENTENCES, hash_logits=True).logits_sha256,
        "[]",
    ]
