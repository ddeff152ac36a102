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


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
def test_the_keys_that_the_first_release_did_not_write_are_restored(family, tmp_path):
    manifest, tensors = tiny_checkpoint(family).contents()
    del manifest["entry_points"], manifest["sha256"]
    for feature in ("norm", "norm_place", "positions", "embedding_norm"):
        del manifest["architecture"][feature]
    for op in manifest["encode"] + manifest["decode_step"]:
        op.pop("cross", None)
        op.pop("has_bias", None)
    save_file(tensors, tmp_path / "c", {"hwsim": json.dumps(manifest)})
    assert load_checkpoint(tmp_path / "c").contents()[0] == tiny_checkpoint(family).contents()[0]


def test_an_operation_takes_the_default_of_a_field_that_its_file_lacks(tmp_path):
    manifest, tensors = tiny_checkpoint("marian").contents()
    del manifest["decode_step"][-1]["has_bias"], manifest["sha256"]
    save_file(tensors, tmp_path / "c", {"hwsim": json.dumps(manifest)})
    assert not load_checkpoint(tmp_path / "c").graph.ops["logits"].has_bias


def newer(manifest, tensors):
    manifest["format"] = 3


def without_a_tensor(manifest, tensors):
    del tensors["encoder.0.self.q/weight"]


def overflowing(manifest, tensors):
    tensors["encoder.0.self.q/multiplier"] = np.array([2**50])


def misshapen(manifest, tensors):
    tensors["encoder.0.self.q/weight"] = tensors["encoder.0.self.q/weight"][:, :5].copy()


def mistyped(manifest, tensors):
    next(op for op in manifest["encode"] if op["op"] == "scores")["heads"] = "two"


def unknown_feature(manifest, tensors):
    manifest["architecture"]["norm"] = "batch"


def wrong_keys(manifest, tensors):
    next(op for op in manifest["decode_step"] if op["op"] == "scores")["cross"] = True


def zeroed_weights(manifest, tensors):
    tensors["encoder.0.self.q/weight"] = np.zeros_like(tensors["encoder.0.self.q/weight"])


def another_prefix(manifest, tensors):
    manifest["tokenizer"]["prefix"] = "translate English to Germen: "


def garbled_tokenizer(manifest, tensors):
    tensors["tokenizer/tokenizer.json"] = tensors["tokenizer/tokenizer.json"][::-1].copy()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (newer, "format 3.*upgrade"),
        (without_a_tensor, "damaged.*encoder.0.self.q/weight"),
        (overflowing, "encoder.0.self.q has an intermediate wider than 63 bits"),
        (misshapen, "encoder.0.self.q has constants that do not fit"),
        (mistyped, "damaged: encoder.0.self.scores: heads cannot be 'two'"),
        (unknown_feature, "damaged: architecture.norm cannot be 'batch'"),
        (wrong_keys, "decoder.0.self.scores does not read the keys"),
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
