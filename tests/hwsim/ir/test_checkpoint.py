import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from hwsim import InputError, Numerics, load_checkpoint, translate
from tests.tiny_models import SENTENCES, tiny_checkpoint


def test_a_saved_checkpoint_is_enough_to_translate(tmp_path):
    numerics = Numerics(weight_bits=5, widths=(("*.ffn.*", "w3a9"), ("encoder.*", "7")))
    original, path = tiny_checkpoint("marian", numerics), tmp_path / "café 1.safetensors"
    original.save(path)
    loaded = load_checkpoint(path)
    assert (loaded.numerics, loaded.digest) == (numerics, original.digest)
    before, after = (translate(c, SENTENCES, hash_logits=True) for c in (original, path))
    assert before.logits_sha256 == after.logits_sha256


def test_a_checkpoint_is_as_readable_as_any_other_file(tmp_path):
    tiny_checkpoint().save(tmp_path / "checkpoint")
    (tmp_path / "other").touch()
    assert (tmp_path / "checkpoint").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_tied_table_is_stored_once():
    _, tensors = tiny_checkpoint("t5").contents()
    assert [name for name, tensor in tensors.items() if tensor.shape == (97, 24)] == [
        "encoder.embed/table"
    ]


def newer(manifest, tensors):
    manifest["format"] = 2


def without_a_tensor(manifest, tensors):
    del tensors["encoder.0.self.q/weight"]


def overflowing(manifest, tensors):
    tensors["encoder.0.self.q/multiplier"] = np.array([2**50])


def misshapen(manifest, tensors):
    tensors["encoder.0.self.q/weight"] = tensors["encoder.0.self.q/weight"][:, :5].copy()


def zeroed_weights(manifest, tensors):
    tensors["encoder.0.self.q/weight"] = np.zeros_like(tensors["encoder.0.self.q/weight"])


def another_prefix(manifest, tensors):
    manifest["tokenizer"]["prefix"] = "translate English to Germen: "


def garbled_tokenizer(manifest, tensors):
    tensors["tokenizer/tokenizer.json"] = tensors["tokenizer/tokenizer.json"][::-1].copy()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (newer, "format 2.*upgrade"),
        (without_a_tensor, "damaged.*encoder.0.self.q/weight"),
        (overflowing, "encoder.0.self.q has an intermediate wider than 63 bits"),
        (misshapen, "encoder.0.self.q has constants that do not fit"),
        (zeroed_weights, "damaged.*checksum"),
        (another_prefix, "damaged.*checksum"),
        (garbled_tokenizer, "damaged.*checksum"),
    ],
)
def test_damage_is_refused_by_name(damage, message, tmp_path):
    manifest, tensors = tiny_checkpoint().contents()
    damage(manifest, tensors)
    save_file(tensors, tmp_path / "c", {"hwsim": json.dumps(manifest)})
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "c")


def test_other_files_are_refused(tmp_path):
    tiny_checkpoint().save(tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-9])
    save_file({"weight": np.zeros(3)}, tmp_path / "foreign")
    causes = {"cut": "truncated", "foreign": "not an hwsim checkpoint", "absent": "no checkpoint"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load_checkpoint(tmp_path / name)


def test_a_manifest_nested_thousands_deep_is_refused(tmp_path):
    save_file({"weight": np.zeros(3)}, tmp_path / "deep", {"hwsim": "[" * 9000 + "]" * 9000})
    with pytest.raises(InputError, match="damaged"):
        load_checkpoint(tmp_path / "deep")
