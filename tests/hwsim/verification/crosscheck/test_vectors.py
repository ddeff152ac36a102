"""The folder of vectors, for a real sentence, and the plain bench in it."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hwsim.design import Design, Numerics
from hwsim.errors import InputError
from hwsim.verification.crosscheck.comparison import compare
from hwsim.verification.crosscheck.faults import Datapath
from hwsim.verification.crosscheck.vector_files import read_folder
from hwsim.verification.crosscheck.vectors import write_vectors
from tests.tiny_models import tiny_checkpoint

EXAMPLE = Path(__file__).parents[4] / "examples" / "mac_array"
TEXT = '"Rain"'


@pytest.fixture(scope="module")
def checkpoint():
    return tiny_checkpoint("t5-gated", Numerics(token_ranges=True))


@pytest.fixture(scope="module")
def sentence(checkpoint, tmp_path_factory):
    return write_vectors(checkpoint, tmp_path_factory.mktemp("sentence"), text=TEXT).parent


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text(encoding="utf-8"))


def test_the_files_hold_the_translation_s_tensors(checkpoint, sentence):
    manifest, arrays = manifest_of(sentence), np.load(sentence / "vectors.npz")
    assert manifest["text"] == TEXT
    assert [operation["name"] for operation in manifest["operations"]] == list(checkpoint.graph.ops)
    assert arrays["logits/expected"].argmax(axis=1).tolist() == manifest["output_tokens"]
    for operation in manifest["operations"]:
        for tensor in operation["tensors"].values():
            words = [int(word, 16) for word in (sentence / tensor["file"]).read_text().split()]
            codes = arrays[tensor["array"]]
            assert list(codes.shape) == tensor["shape"]
            assert words == [code % (1 << tensor["bits"]) for code in codes.ravel().tolist()]
    assert "step" in manifest["operations"][-1]["tensors"]["expected"]


def test_the_folder_alone_is_enough_to_compute_each_result(sentence):
    for case in read_folder(sentence):
        assert np.array_equal(Datapath(case).run([]).codes, case.expected.codes), case.name


def test_a_layer_an_operation_and_a_pattern(checkpoint, tmp_path):
    def chosen(*ops):
        write_vectors(checkpoint, tmp_path, text=TEXT, ops=ops)
        names = [operation["name"] for operation in manifest_of(tmp_path)["operations"]]
        assert sorted(names) == sorted(path.name for path in tmp_path.iterdir() if path.is_dir())
        return names

    assert chosen("encoder.1") == [n for n in checkpoint.graph.ops if n.startswith("encoder.1.")]
    assert chosen("logits", "*.1.cross.q") == ["decoder.1.cross.q", "logits"]
    with pytest.raises(InputError, match=r"did you mean encoder\.0\.ffn\.up"):
        chosen("encoder.0.ffn.upp")


def test_a_setting_is_found_through_a_whole_encoder(checkpoint, sentence, tmp_path):
    theirs = replace(
        checkpoint,
        graph=replace(checkpoint.graph, rounding="floor"),
        numerics=replace(checkpoint.numerics, rounding="floor"),
    )
    write_vectors(theirs, tmp_path, text=TEXT, ops="encoder")
    every = compare(sentence, tmp_path / "vectors.npz")
    last = compare(sentence, tmp_path / "encoder.final" / "expected.hex")
    assert every.first_mismatch.element.startswith("encoder.embed")
    assert every.diagnosis.settings == last.diagnosis.settings == ("rounding=floor",)


def test_the_first_wrong_operation_is_told_from_those_that_inherit_its_error(sentence):
    cases = {case.name: case for case in read_folder(sentence)}
    out, add = cases["encoder.0.self.out"], cases["encoder.0.self.add"]
    wrong = replace(out.expected, codes=out.expected.codes ^ 1024)
    follows = Datapath(replace(add, inputs=(add.inputs[0], wrong))).run([])
    diagnosis = compare(sentence, {add.name: follows.codes, out.name: wrong.codes}).diagnosis
    assert diagnosis.unexplained == (out.name,)
    [explanation] = diagnosis.explanations
    assert (explanation.operations, explanation.causes[0].kind) == ((add.name,), "inherited")


def run_bench(folder, scratch, *sources):
    command = ["iverilog", "-g2012", "-o", scratch / "bench", "-I", sources[0].parent, "bench.sv"]
    subprocess.run([*command, *sources], cwd=folder, check=True)
    return subprocess.run(["vvp", scratch / "bench"], cwd=folder, capture_output=True, text=True)


def test_the_plain_bench_passes_the_mended_array_and_fails_the_faulty_one(corners, tmp_path):
    folder = shutil.copytree(corners, tmp_path / corners.name) / "linear.signed.several_tiles"
    mended = run_bench(folder, tmp_path, EXAMPLE / "array.v", EXAMPLE / "mended.v")
    assert (mended.returncode, mended.stdout.strip()) == (0, "PASS: all 25 results agree")
    assert compare(corners, folder / "dump.hex").passed

    faulty = run_bench(folder, tmp_path, EXAMPLE / "array.v", EXAMPLE / "faulty.v")
    assert faulty.returncode != 0
    assert compare(folder.parent, folder.parent).diagnosis.settings == ("rounding=floor",)

    (folder / "expected.hex").unlink()
    missing = run_bench(folder, tmp_path, EXAMPLE / "array.v", EXAMPLE / "mended.v")
    assert (missing.returncode != 0, "there is no expected.hex" in missing.stdout) == (True, True)


def test_the_bench_of_every_kind_of_operation_runs(sentence, tmp_path):
    (tmp_path / "dut.svh").write_text(
        "initial begin @(negedge rst); for (int n = 0; n < RESULTS; n++) check(n, expected[n]); end"
    )
    (tmp_path / "empty.v").touch()
    for name in {each["op"]: each["name"] for each in manifest_of(sentence)["operations"]}.values():
        run = run_bench(sentence / name, tmp_path, tmp_path / "empty.v")
        assert run.stdout.startswith("PASS"), name
        assert compare(sentence, sentence / name / "dump.hex").passed
        (sentence / name / "dump.hex").unlink()


def test_other_files_are_kept_and_a_newer_format_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_vectors(Design(), tmp_path, ops="add.*")
    manifest = write_vectors(Design(), tmp_path, ops="add.0")
    names = {path.name for path in tmp_path.glob("[!.]*")}
    assert names == {"add.0", "manifest.json", "notes.txt", "vectors.npz"}
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 3'))
    with pytest.raises(InputError, match="format 3 is newer"):
        compare(manifest.parent, [0])
