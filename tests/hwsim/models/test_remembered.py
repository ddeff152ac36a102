"""A model that has been read once is loaded again without transformers, and is the same."""

import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from hwsim.errors import InputError
from hwsim.models import pretrained, remembered
from hwsim.models.loading import load_model
from tests.tiny_models import CLASSIFIERS, FAMILIES, tiny_folder, tiny_model


def contents(model):
    """All that it holds, with each tensor's values, its alignment, and which of them are tied."""
    tied = {}

    def described(value):
        if not isinstance(value, torch.Tensor):
            return value
        return value.tolist(), value.data_ptr() % 64, tied.setdefault(id(value), len(tied))

    nodes = [{k: described(v) for k, v in vars(n).items()} for n in model.network.nodes.values()]
    plain = {k: v for k, v in vars(model).items() if k not in ("network", "source", "tokenizer")}
    tokenizer = model.tokenizer.kind, model.tokenizer.prefix, model.tokenizer.files
    return nodes, plain | {"digest": model.digest}, tokenizer


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tiny_folder("t5"), tmp_path / "t5")


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2", *CLASSIFIERS])
def test_it_comes_back_as_it_was_read(family, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_folder(family), tmp_path / family)
    first = load_model(folder)
    monkeypatch.setattr(pretrained, "read_config", lambda name: pytest.fail("it was read again"))
    assert contents(load_model(folder)) == contents(first)


def test_the_module_is_read_when_it_is_needed_and_travels_with_the_model(folder):
    digest = load_model(folder).digest
    sent = pickle.dumps(load_model(folder))
    shutil.rmtree(folder)
    received = pickle.loads(sent)
    assert received.digest == digest
    assert received.module.shared.weight.equal(tiny_model("t5").module.shared.weight)


def test_changed_weights_are_read_and_checked_again(folder):
    load_model(folder)
    recalled, weights = load_model(folder), load_file(folder / "model.safetensors")
    save_file({k: v * torch.nan for k, v in weights.items()}, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")
    with pytest.raises(InputError, match="NaN or infinite"):
        load_model(folder)
    with pytest.raises(InputError, match="have changed: load the model again"):
        recalled.source.module()


def test_files_that_change_while_they_are_read_are_not_remembered(folder, monkeypatch):
    def read_and_change(name, config, read=pretrained.read_module):
        module = read(name, config)
        (folder / "generation_config.json").write_text("{}")
        return module

    monkeypatch.setattr(pretrained, "read_module", read_and_change)
    load_model(folder)
    assert remembered.find(folder, None) is None


def test_a_damaged_file_that_the_model_does_not_use_does_no_harm(folder):
    (folder / "model.fp16.safetensors").write_text("what Git LFS leaves of a file")
    assert load_model(folder).digest == load_model(folder).digest


def test_each_pair_is_remembered_apart(folder):
    load_model(folder, "en-fr")
    assert remembered.find(folder, None) is None
    load_model(folder, "en-de")
    prefixes = [remembered.find(folder, each).facts.tokenizer.prefix for each in (None, "en-fr")]
    assert prefixes == ["translate English to German: ", "translate English to French: "]


def test_another_process_does_not_import_transformers(folder):
    script = f"""
import sys
from hwsim.models.loading import check_model, load_model, resolve_pair
check_model(sys.argv[1], resolve_pair(sys.argv[1], None))
assert load_model(sys.argv[1], "en-de").digest == {load_model(folder).digest!r}
import hwsim.explore.sweep, hwsim.explore.runner
assert "transformers" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
