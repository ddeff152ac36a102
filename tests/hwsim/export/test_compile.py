"""`hwsim compile`, and the hardware.json that it reads."""

import io
import json
import tarfile
from pathlib import Path

import pytest

import hwsim
from hwsim import Design, InputError, Machine, Numerics
from hwsim.cache import fingerprint
from hwsim.circuit.hardware import description
from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from tests.equivalence.c_drivers import field_of
from tests.tiny_models import tiny_checkpoint

CIRCUIT = make_circuit(Design(machine=Machine(rows=4, columns=4)), "accelerator", prefix="npu")
SIX_BITS = Numerics(weight_bits=6, activation_bits=6)


def folder_of(circuit, root):
    """All that `compile` reads of a generated folder."""
    root.mkdir()
    (root / "hardware.json").write_text(description(circuit))
    (root / f"{circuit.module}.v").write_text(circuit.header)
    return root


@pytest.fixture
def npu(tmp_path):
    return folder_of(CIRCUIT, tmp_path / "mon circuit")


def test_the_description_gives_the_circuit_back(npu):
    for path in (npu, npu / "hardware.json"):
        assert hwsim.load_hardware(path).circuit == CIRCUIT


def test_a_narrower_model_gets_the_hash_of_the_hardware(npu):
    checkpoint = tiny_checkpoint("t5", SIX_BITS)
    own = make_circuit(CIRCUIT.design, "accelerator", checkpoint)
    assert own.configuration != CIRCUIT.configuration
    hwsim.compile(checkpoint, npu, npu / "six")
    image = hwsim.compile(checkpoint, npu, npu / "six", batch=2, beam=3).read_bytes()
    words = [field_of(image, f"configuration_{half}")[0] for half in ("high", "low")]
    assert "{:08x}{:08x}".format(*words) == CIRCUIT.configuration
    assert field_of(image, "cache_slots")[0] == 6
    assert (npu / "six" / "npu_accelerator.h").is_file()


def test_all_that_is_lacking_is_named_in_one_line(tmp_path, capsys):
    design = Design(SIX_BITS, Machine(rows=4, columns=4, sram_kib=1))
    npu = folder_of(make_circuit(design, "accelerator"), tmp_path / "npu")
    tiny_checkpoint("llama").save(tmp_path / "llama")
    out = tmp_path / "out"
    assert main(["compile", str(tmp_path / "llama"), f"--hardware={npu}", f"--out={out}"]) == 2
    [line] = capsys.readouterr().err.splitlines()[-1:]
    for lack in (
        "weights need 8 bits, and it has 6 (max_weight_bits=8)",
        "activations need 8 bits, and it has 6 (max_activation_bits=8)",
        "it has no rotary unit",
        "it has no Hadamard unit",
        "it has no unit for token ranges (token_ranges=true, token_step_bits=12)",
        "probabilities need 15 bits",
        "KiB of SRAM, and the machine has 1 (sram_kib=",
    ):
        assert lack in line
    assert not out.exists()


def test_an_accelerators_folder_is_never_the_output(npu, tmp_path):
    (tmp_path / "link").symlink_to(npu)
    before = sorted(npu.iterdir())
    for out in (npu, tmp_path / "link"):
        with pytest.raises(InputError, match="holds an accelerator"):
            hwsim.compile(tiny_checkpoint(), npu, out)
    assert sorted(npu.iterdir()) == before


def test_the_users_files_stay_and_an_earlier_models_go(npu, tmp_path):
    (out := tmp_path / "project").mkdir()
    (out / "files.f").write_text("top.v\n")
    for family in ("marian", "t5"):
        hwsim.compile(tiny_checkpoint(family), npu, out)
    assert {path.name for path in out.glob("tokenizer/*")} == {"prefix.json", "tokenizer.json"}
    assert (out / "files.f").read_text() == "top.v\n"


def test_a_folder_of_the_first_release_is_explained(npu, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released" / "folders.tar.xz") as archive:
        archive.extractall(old := tmp_path / "old", filter="data")
    accelerator, array = (next(old.rglob(f"*_{top}.v")).parent for top in ("accelerator", "array"))
    for folder, message in (
        (accelerator, "older instruction set, so generate the accelerator again"),
        (accelerator / "image.bin", "image.bin is a file: give a folder"),
        (array, "holds no accelerator"),
        (tmp_path / "absent", "there is no folder"),
    ):
        with pytest.raises(InputError, match=message):
            hwsim.load_hardware(folder)
    with pytest.raises(InputError, match="holds an accelerator"):
        hwsim.compile(tiny_checkpoint(), npu, accelerator)


def wider(content):
    content["parameters"]["array"]["weight_bits"] = 16


@pytest.mark.parametrize(
    ("edit", "new_checksum", "message"),
    [
        (wider, False, "it was edited"),
        (wider, True, "do not give its configuration hash"),
        (lambda c: c.clear(), False, "not the hardware.json that hwsim generate writes"),
        (lambda c: c.update(format=2), False, "newer than this release"),
        (lambda c: c.update(instruction_set=99), True, "has instruction set 99"),
        (lambda c: c.update(prefix="../x"), True, "no Verilog name"),
        (lambda c: c["parameters"].update(vector_depth=0), True, "vector_depth must be from 2"),
    ],
)
def test_a_description_that_is_not_as_written_is_refused(npu, edit, new_checksum, message):
    content = json.loads((npu / "hardware.json").read_text())
    edit(content)
    if new_checksum:
        del content["sha256"]
        content["sha256"] = fingerprint(content)
    (npu / "hardware.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        hwsim.load_hardware(npu)


def test_a_description_beside_other_verilog_is_refused(npu):
    other = make_circuit(Design(), "accelerator", prefix="npu")
    (npu / "npu_accelerator.v").write_text(other.header)
    with pytest.raises(InputError, match=f"has the configuration {other.configuration}"):
        hwsim.load_hardware(npu)


def test_only_the_dram_and_the_clock_can_be_set(npu, tmp_path, capsys, monkeypatch):
    tiny_checkpoint("t5", SIX_BITS).save(model := tmp_path / "t5")

    def status(command, *options):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Rain.\n")))
        return main([command, str(model), f"--hardware={npu}", *options])

    for command, option, message in (
        ("estimate", "--vary=sram_kib=64,128", "sram_kib cannot be set"),
        ("estimate", "--bits=4", "bits cannot be set"),
        ("run", "--backend=fast", "add --backend rtl"),
    ):
        assert status(command, option) == 2
        assert message in capsys.readouterr().err
    with pytest.raises(InputError, match="array cannot be set"):
        hwsim.load_hardware(npu).with_settings({"array": "8x8"})
    assert status("estimate", "--json", "--set=dram_channels=1") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["machine"]["max_weight_bits"], found["dram_channels"]) == (8, 1)
    assert found["bottleneck"]["setting"] in (None, "batch", "dram_channels")
