"""What users stored with the release opens whole."""

import json
import tomllib

import numpy as np
import pytest

import hwsim
import hwsim_golden
from hwsim.backends import open_backend
from hwsim.cli import main
from hwsim.cost.technologies.loading import load_technology
from hwsim.verification.check import replay
from tests.released.frozen import RELEASED, holds, lost_keys, stored, unpack_folders
from tests.tiny_library import liberty
from tests.tiny_models import FAMILIES, tiny_folder

EXPECTED = stored("checkpoints/expected.json")
SMALL = hwsim.Design().with_settings({"bits": 4, "array": "2x2"})


def checkpoint_file(family):
    return RELEASED / "checkpoints" / f"{family}.safetensors"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoint_gives_the_logits_of_the_release(family):
    for search, expected in EXPECTED["checkpoints"][family].items():
        beam = int(search.removeprefix("beam "))
        result = hwsim.translate(
            checkpoint_file(family), EXPECTED["sentences"], beam=beam, hash_logits=True
        )
        assert result.translations == expected["translations"]
        assert result.logits_sha256 == expected["logits_sha256"]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_golden_model_reads_the_file_itself(family):
    checkpoint, source, target = hwsim.load_checkpoint(checkpoint_file(family)), [40, 9, 2], [7, 8]
    golden = hwsim_golden.load(checkpoint_file(family))
    logits, _ = golden.decode_step(golden.encode(source), target)
    assert logits.tolist() == open_backend(checkpoint).forced_logits(source, target).tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoint_can_be_saved_again_and_costed(family, tmp_path):
    hwsim.load_checkpoint(checkpoint_file(family)).save(tmp_path / "again")
    result = hwsim.translate(tmp_path / "again", EXPECTED["sentences"], hash_logits=True)
    assert result.logits_sha256 == EXPECTED["checkpoints"][family]["beam 1"]["logits_sha256"]
    assert hwsim.estimate(tmp_path / "again", EXPECTED["sentences"]).cycles > 0


def test_a_design_file_keeps_every_setting(tmp_path):
    design = hwsim.load_design(RELEASED / "design.toml")
    design.save(tmp_path / "again.toml")
    old = tomllib.loads((RELEASED / "design.toml").read_text())
    assert holds(tomllib.loads((tmp_path / "again.toml").read_text()), old)
    assert (design.numerics.kv_bits, design.machine.clock_mhz) == (5, 750)


@pytest.mark.parametrize("name", ["technology-1.toml", "technology-2.toml"])
def test_a_technology_file_keeps_every_price(name):
    estimate = hwsim.estimate_config(tiny_folder("t5"), SMALL, technology=RELEASED / name)
    used = json.loads(json.dumps(load_technology(RELEASED / name).to_dict()))
    assert holds(used, tomllib.loads((RELEASED / name).read_text()))
    assert estimate.energy_pj > 0


@pytest.mark.parametrize("name", ["sweep-results.json", "search-results.json"])
def test_results_keep_every_value_and_render(name, tmp_path):
    assert holds(hwsim.load_results(RELEASED / name), stored(name))
    hwsim.write_report(RELEASED / name, tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(point["name"] in page for point in stored(name)["points"])


def test_an_estimate_keeps_every_key(tmp_path):
    model = f"--model={tiny_folder('t5')}"
    assert main(["estimate", model, "--bits=6,8", f"--out={tmp_path}"]) == 0
    today = json.loads((tmp_path / "estimate.json").read_bytes())
    assert lost_keys(stored("estimate.json"), today) == []


def test_bench_vectors_replay_on_their_verilog(tmp_path):
    verilog = (unpack_folders(tmp_path) / "array" / "hwsim_array.v").read_text()
    check = replay(stored("bench-vectors.json"), verilog, "hwsim_array", "icarus", tmp_path)
    assert check.passed
    assert check.compared > 100


def test_a_folder_of_vectors_still_judges_a_dump():
    op = "encoder.0.ffn.up"
    dump = np.load(RELEASED / "vectors" / "vectors.npz")[f"{op}/expected"]
    assert hwsim.compare(RELEASED / "vectors", dump, op=op).passed
    dump[0, 0] ^= 1
    assert not hwsim.compare(RELEASED / "vectors", dump, op=op).passed


def test_a_port_map_drives_its_array():
    sources = [RELEASED.parents[1] / "examples" / "mac_array" / n for n in ("array.v", "mended.v")]
    assert hwsim.verify_module(hwsim.Design(), RELEASED / "ports.toml", verilog=sources).passed


def test_synthesis_results_keep_every_key(tmp_path):
    (tmp_path / "tiny.lib").write_text(liberty())
    asic = hwsim.synthesize(SMALL, top="argmax", liberty=tmp_path / "tiny.lib", clock_ns=100)
    fpga = hwsim.synthesize(SMALL, top="argmax", fpga="ice40")
    for name, result in (("synthesis.json", asic), ("fpga.json", fpga)):
        lost = lost_keys(stored(name), json.loads(json.dumps(result.to_dict())))
        assert [key for key in lost if "cells." not in key] == []


def test_a_lost_key_or_value_would_be_found():
    assert lost_keys({"a": [{"b": 1, "c": 2}], "d": 1}, {"a": [{"b": 3}], "d": "1"}) in (
        ["a.c", "d."],
        ["d.", "a.c"],
    )
    assert not holds({"a": [1, 2]}, {"a": [1, 3]})
