import io
import json
import re
import shlex
import subprocess
import sys

import pytest

import hwsim
from hwsim.cli import main
from hwsim.cli.parser import build_parser
from tests.tiny_models import tiny_calibration, tiny_folder

LINES = ["Rain fell.", "", "It is late."]
TEXT = "\n".join(LINES).encode()
DESIGN = "design set bits array"
MODEL = "model pair scheme calibration learn"
DATA = "testset source reference limit beam"
PROMISED = {
    "sweep": f"{DESIGN} {MODEL} {DATA} vary out",
    "search": f"{DESIGN} {MODEL} {DATA} max-bleu-loss minimize dev-source dev-reference scheduler",
    "quantize": f"{DESIGN} {MODEL} out",
    "translate": f"{DESIGN} backend beam threads hash json",
    "generate": f"{DESIGN} top out",
    "compile": "hardware out batch beam",
    "verify": f"{DESIGN} top checkpoint verilog json",
    "estimate": f"{DESIGN} batch json",
    "synth": f"{DESIGN} top liberty fpga clock-ns checkpoint json",
    "characterise": "liberty out",
    "vectors": f"{DESIGN} text out",
    "compare": "json",
    "report": "out",
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "new folder" / "w5a7.safetensors"
    model = [f"--model={tiny_folder('marian')}", f"--calibration={tiny_calibration()}"]
    assert main(["quantize", *model, "--bits=w5a7", "--set=norm_bits=12", f"--out={path}"]) == 0
    return str(path)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, text=TEXT):
        capsys.readouterr()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "hwsim", *arguments]
    log = subprocess.run(command, input=TEXT, capture_output=True, check=True).stderr.decode()
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_imports_nothing_heavy():
    modules = imported_by("--help")
    assert "hwsim.cli" in modules
    assert not modules & {"torch", "transformers", "numpy", "matplotlib", "amaranth", "pydantic"}


@pytest.mark.parametrize("command", ["translate", "estimate"])
def test_a_checkpoint_runs_without_torch(command, checkpoint):
    modules = imported_by(command, checkpoint)
    assert "hwsim.ir.graph" in modules
    assert not modules & {"torch", "transformers"}


def test_every_public_name_exists():
    assert all(callable(getattr(hwsim, name)) for name in hwsim.__all__)
    assert not hasattr(hwsim, "sweeep")


@pytest.mark.parametrize(("command", "flags"), PROMISED.items(), ids=PROMISED)
def test_each_command_has_help_and_keeps_its_options(command, flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    printed = capsys.readouterr().out
    assert f"usage: hwsim {command}" in printed
    assert set(flags.split()) <= set(re.findall(r"--([\w-]+)", printed))


@pytest.mark.parametrize("command", PROMISED)
def test_help_gives_every_default_and_an_example_that_parses(command):
    parser = build_parser()[1][command]
    for action in parser._actions:
        assert action.help, action.dest
        assert action.required or action.nargs == 0 or "default" in action.help, action.dest
    example = shlex.split(parser.epilog.splitlines()[1].partition("<")[0])
    assert example[:2] == ["hwsim", command]
    parser.parse_args(example[2:])


def test_quantize_writes_the_design_that_was_asked_for(checkpoint):
    assert hwsim.load_checkpoint(checkpoint).numerics.name == "w5a7-norm12"


def test_translate_gives_a_line_for_each_line(run, checkpoint):
    expected = hwsim.translate(checkpoint, LINES, hash_logits=True)
    assert expected.translations[1] == ""
    assert run("translate", checkpoint)[:2] == (0, "\n".join(expected.translations) + "\n")

    windows = b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n") + b"\r\n"
    printed = json.loads(run("translate", checkpoint, "--hash", "--json", text=windows)[1])
    assert printed.pop("decode_seconds") > 0
    assert printed == {
        "translations": expected.translations,
        "capped": expected.capped,
        "unknown_tokens": expected.unknown_tokens,
        "logits_sha256": expected.logits_sha256,
    }


def test_translate_says_what_was_cut_off(run, checkpoint):
    # A random model never ends a sentence.
    status, _, complaint = run("translate", checkpoint, text=b"\nRain fell.\n")
    assert status == 0
    assert "1 of 2 translations were cut off at the length limit, the first on line 2" in complaint


def test_translate_counts_unknown_tokens(run, checkpoint):
    _, printed, complaint = run("translate", checkpoint, "--json", text="a\n雪 on 山\n".encode())
    assert json.loads(printed)["unknown_tokens"] == 2
    assert "unknown to the model, the first on line 2" in complaint


def test_estimate_prints_the_promised_keys(run, checkpoint):
    printed = json.loads(run("estimate", checkpoint, "--array=2x4", "--batch=2", "--json")[1])
    expected = hwsim.estimate(checkpoint, LINES, hwsim.Machine(rows=2, columns=4), batch=2)
    for key in ("cycles", "roofline_cycles", "dram_bytes", "energy_pj"):
        assert printed[key] == getattr(expected, key) > 0
    assert (printed["name"], printed["sentences"]) == ("w5a7-norm12-2x4", 2)


def test_estimate_costs_several_widths_from_a_config_alone(run, tmp_path):
    (tmp_path / "config.json").write_bytes((tiny_folder("marian") / "config.json").read_bytes())
    options = ["--bits=12,6", "--source-tokens=7", "--output-tokens=9", f"--out={tmp_path}"]
    status, printed, _ = run("estimate", "--model", tmp_path, *options)
    assert status == 0
    assert "7 tokens in and 9 out" in printed
    wide, narrow = json.loads((tmp_path / "estimate.json").read_text(encoding="utf-8"))["points"]
    assert (wide["ideal_compression"], narrow["ideal_compression"]) == (32 / 12, 32 / 6)
    assert wide["matrix_bytes"] == 2 * narrow["matrix_bytes"]
    assert 1 < narrow["compression"] < 32 / 6
    table = (tmp_path / "estimate.md").read_text(encoding="utf-8")
    assert all(word in table for word in ("| float32", "| w12a12", "| w6a6", "5.33"))
    assert str(tmp_path) not in table


def test_estimate_varies_the_lanes_and_says_what_limits_each_machine(run, tmp_path):
    options = [f"--model={tiny_folder('t5')}", "--bits=8", "--vary=lanes=1,4", f"--out={tmp_path}"]
    status, printed, _ = run("estimate", *options)
    assert status == 0
    one, four = json.loads((tmp_path / "estimate.json").read_bytes())["points"]
    assert (one["lanes"], four["lanes"]) == (1, 4)
    assert one["mac_utilisation"] < four["mac_utilisation"]
    assert all(f"{p['name']}: {p['bottleneck']['sentence']}" in printed for p in (one, four))
    assert "w8a8-lanes4" in (tmp_path / "roofline.svg").read_text(encoding="utf-8")
    assert "w8a8-lanes1 encoder" in (tmp_path / "timeline.json").read_text(encoding="utf-8")


def test_estimate_varies_the_batch_the_beam_and_the_dram_of_a_checkpoint(run, checkpoint):
    varied = ["--vary=batch=1,2", "--vary=beam=1,2", "--vary=dram=ddr3l", "--vary=dram_channels=1"]
    points = json.loads(run("estimate", checkpoint, *varied, "--json")[1])["points"]
    stem, suffixes = "w5a7-norm12-channels1-ddr3l", ["", "-beam2", "-batch2", "-batch2-beam2"]
    assert [point["name"] for point in points] == [stem + suffix for suffix in suffixes]
    machine = hwsim.Machine(dram="ddr3l", dram_channels=1)
    expected = hwsim.estimate(checkpoint, LINES, machine, batch=2, beam=2)
    assert (points[-1]["cycles"], points[-1]["energy_pj"]) == (expected.cycles, expected.energy_pj)


def test_estimate_varies_the_batch_of_a_config_and_shows_the_power(run, tmp_path):
    options = [f"--model={tiny_folder('t5')}", "--bits=8", "--output-tokens=4", f"--out={tmp_path}"]
    _, printed, _ = run("estimate", *options, "--vary=batch=1,4", "--set=dram_channels=1")
    one, four = json.loads((tmp_path / "estimate.json").read_bytes())["points"]
    assert (four["name"], four["batch"], one["batch"]) == ("w8a8-channels1-batch4", 4, 1)
    for view in (printed, (tmp_path / "estimate.md").read_text("utf-8").replace("\\", "")):
        assert "1 to 4 sentences, 32 to 128 tokens in and 4 to 16 out, greedy" in view
        assert all(word in view for word in ("Watts", "GB/s", "Channels", "On-chip TOPS/W"))
        assert [view.count(note) for note in four["notes"]] == [1]


def test_estimate_keeps_a_timeline_of_the_user(run, tmp_path):
    (tmp_path / "timeline.json").write_text("mine")
    status, _, error = run(
        "estimate", f"--model={tiny_folder('t5')}", "--bits=8", "--out", tmp_path
    )
    assert status == 2
    assert "timeline.json is not hwsim's" in error
    assert [path.name for path in tmp_path.iterdir()] == ["timeline.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweeep", "invalid choice"),
        ("sweep --bit 8", "did you mean --bits"),
        ("sweep --bits 6 8", "unexpected argument '8'"),
        ("sweep --bits 1", "give 2 to 16 bits"),
        ("sweep --array 16", "rows by columns"),
        ("sweep --set residual=12", "did you mean residual_bits"),
        ("sweep --vary residual_bits", "KEY=A,B,C"),
        ("sweep --limit 0", "from 1 up"),
        ("sweep --pair ende", "write it as en-de"),
        ("sweep --learn-steps 5", "add --learn"),
        ("quantize --bits 8", "--out"),
        ("quantize --out .", "is a folder"),
        ("translate absent", "hwsim quantize"),
        ("translate ~no.such.user/w8", "give the full path"),
        ("translate CHECKPOINT --backend slow", "choose from"),
        ("translate CHECKPOINT --bits 8", "made with weight_bits=5"),
        ("estimate", "either a CHECKPOINT"),
        ("estimate absent --out new", "hwsim quantize"),
        ("estimate CHECKPOINT --bits 6,8", "one design"),
        ("estimate CHECKPOINT --vary norm_bits=12,13", "made with norm_bits=12, not 13"),
        ("estimate CHECKPOINT --vary batch=2,many", "the batch cannot be 'many'"),
        ("search --max-bleu-loss 1 --max-power-w 0", "--max-power-w cannot be 0"),
        ("estimate CHECKPOINT --source-tokens 9", "from the text"),
        ("estimate CHECKPOINT --set max_weight_bits=4", "raise max_weight_bits"),
        (
            "generate --array 257x4 --out new",
            "rows cannot be 257: give a whole number from 1 to 256",
        ),
        ("generate --set sram_kib=2000000 --out new", "from 1 to 1048576"),
        ("translate CHECKPOINT --beam 65", "give 1 to 64"),
        ("estimate --model any --batch 1000000000", "give 1 to 4096"),
        ("estimate --model MODEL --source-tokens 1025", "give 1 to 1024"),
        ("generate --top accelerator --checkpoint CHECKPOINT --beam 65 --out new", "give 1 to 64"),
        ("report absent --out new", "cannot read absent"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, run, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {"CHECKPOINT": checkpoint, "MODEL": tiny_folder("marian")}
    status, printed, complaint = run(*(paths.get(word, word) for word in arguments.split()))
    assert (status, printed, complaint.count("\n")) == (2, "", 1)
    assert message in complaint
    assert not list(tmp_path.iterdir())


def test_there_is_no_cost_of_no_text(run, checkpoint):
    status, _, complaint = run("estimate", checkpoint, text=b"\n")
    assert status == 2
    assert "no text to cost" in complaint
