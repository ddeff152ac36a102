"""Whole sweeps of a tiny model, scored against its own float translations."""

import json
import shutil
from dataclasses import replace

import pytest
import sacrebleu
import tomli_w

import hwsim
from hwsim.cli import main
from hwsim.explore import experiment, rtl_check, study
from hwsim.report import rendering
from hwsim.results import folder
from hwsim.tasks.translation.task import TranslationTask
from tests.hwsim.explore.sweeps import POINTS, SOURCES, bilingual_folder, tiny_sweep
from tests.hwsim.report.stored import Page
from tests.tiny_models import tiny_calibration, tiny_model

PROMISED = """name scheme bleu bleu_delta bleu_delta_ci kl weight_bytes kv_cache_bytes
cycles_per_token energy_pj_per_token onchip_energy_pj_per_token translations checkpoint rtl_check"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    return tiny_sweep(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep") / "a folder"
    assert main([*command, "--bits=3,12", f"--out={out}"]) == 0
    return out


@pytest.fixture
def sweep(command, finished, tmp_path, monkeypatch):
    """Runs the command again, with a warm cache and without drawing, into `tmp_path`."""
    monkeypatch.setattr(study, "render", lambda results, root: None)
    return lambda *options: main([*command, f"--out={tmp_path}", *options])


def names(out):
    return [point["name"] for point in hwsim.load_results(out)["points"]]


def forbid(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail(f"{name} ran"))


def test_the_promised_keys(finished):
    results = json.loads((finished / "results.json").read_text(encoding="utf-8"))
    assert (results["format"], results["model"], results["pair"]) == (1, "marian", "en-de")
    assert (results["task"], results["sentences"]) == ("translation", 3)
    assert "tok:13a" in results["bleu_signature"]
    assert results["float"].keys() >= {"bleu", "weight_bytes", "translations"}
    assert names(finished) == POINTS
    for point in results["points"]:
        assert point.keys() >= set(PROMISED.split())
        assert point["rtl_check"]["compared"] > 100
        assert point["rtl_check"]["mismatches"] == 0
        assert "module hwsim_array" in (finished / point["verilog"]).read_text()
    assert (finished / "report.html").is_file()


def test_each_point_says_what_limits_it_and_has_a_timeline(finished):
    page = Page(finished / "report.html").text
    for point in hwsim.load_results(finished)["points"]:
        assert 0 < point["mac_utilisation"] < 1
        assert point["bottleneck"]["sentence"] in page
        assert point["timeline"] in page
        assert json.loads((finished / point["timeline"]).read_bytes())["traceEvents"]
    assert "bottleneck.limit" in (finished / "results.csv").read_text(encoding="utf-8")
    assert "this machine" in (finished / "results.md").read_text(encoding="utf-8")


def test_the_figures_are_those_of_the_files(finished):
    results = hwsim.load_results(finished)
    references = (finished / results["float"]["translations"]).read_text("utf-8").splitlines()
    assert results["float"]["bleu"] == pytest.approx(100)
    assert results["float"]["weight_bytes"] == 4 * tiny_model("marian").parameters
    for point in results["points"]:
        checkpoint = hwsim.load_checkpoint(finished / point["checkpoint"])
        lines = (finished / point["translations"]).read_text("utf-8").splitlines()
        assert lines == hwsim.translate(checkpoint, SOURCES).translations
        assert point["bleu"] == pytest.approx(sacrebleu.corpus_bleu(lines, [references]).score)
        assert point["bleu_delta"] == pytest.approx(point["bleu"] - 100)
        design = hwsim.load_design((finished / point["checkpoint"]).with_name("design.toml"))
        assert design.name == point["name"]
        cost = hwsim.estimate(checkpoint, SOURCES, design.machine)
        assert (point["cycles"], point["energy_pj"]) == (cost.cycles, cost.energy_pj)
    narrow, wide = results["points"]
    assert narrow["kl"] > 100 * wide["kl"] > 0


def test_the_breakdowns_add_up(finished):
    for point in hwsim.load_results(finished)["points"]:
        for division in ("layers", "units"):
            parts = [p for each in point["breakdown"].values() for p in each[division].values()]
            assert sum(part["cycles"] for part in parts) == point["cycles"]


def test_only_the_run_itself_shows_test_text_and_nothing_shows_a_path(
    finished, tmp_path, monkeypatch
):
    narrow = hwsim.load_results(finished)["points"][0]
    references = (finished / "float32.txt").read_text(encoding="utf-8").splitlines()
    translations = (finished / narrow["translations"]).read_text(encoding="utf-8").splitlines()
    differing = [s for s, a, b in zip(SOURCES, references, translations, strict=True) if a != b]
    assert len(differing) == narrow["changed"] > 0
    page = (finished / "report.html").read_text(encoding="utf-8")
    assert all(source in page for source in differing)

    monkeypatch.setattr(rendering, "render", lambda results, root: None)
    hwsim.write_report(finished, tmp_path)
    copy = (tmp_path / "results.json").read_text(encoding="utf-8")
    assert not [text for text in (*SOURCES, *references) if text in copy]
    for path in (*finished.glob("results.*"), finished / "report.html"):
        for private in (finished.parent, tiny_calibration().parent):
            assert str(private) not in path.read_text(encoding="utf-8")


def test_an_interrupted_sweep_resumes(sweep, finished, tmp_path, monkeypatch):
    measure = experiment.Experiment.point

    def interrupted(self, design, role):
        if design.name == POINTS[1]:
            raise KeyboardInterrupt
        return measure(self, design, role)

    with monkeypatch.context() as patch:
        patch.setattr(experiment.Experiment, "point", interrupted)
        assert sweep("--bits=3,12") == 130
    assert names(tmp_path) == POINTS[:1]

    forbid(monkeypatch, TranslationTask, "run")
    forbid(monkeypatch, rtl_check, "verify")
    assert sweep("--bits=3,12") == 0
    assert hwsim.load_results(tmp_path) == hwsim.load_results(finished)
    assert (tmp_path / "points" / POINTS[0] / "rtl" / "hwsim_array.v").is_file()


def test_a_later_sweep_adds_its_points(sweep, finished, tmp_path, capsys):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    assert sweep("--bits=3", "--learn", "--learn-steps=2", "--json") == 0
    assert names(tmp_path) == [*POINTS, f"{POINTS[0]}-learned"]
    assert json.loads(capsys.readouterr().out) == hwsim.load_results(tmp_path)


def test_the_accumulators_are_those_of_the_generated_array(finished):
    for point in hwsim.load_results(finished)["points"]:
        bits, manual = (
            point["accumulator_bits"],
            (finished / point["verilog"]).with_name("README.md"),
        )
        assert f"Sums wrap at this width, at most {bits} " in manual.read_text("utf-8")
        assert bits != max(point["diagnostics"]["products"]["accumulator_bits"])
        assert f"{point['residual_bits']}/{bits}" in (finished / "results.md").read_text("utf-8")


def test_a_point_of_a_varied_batch_and_beam_is_that_of_a_sweep_of_its_own(sweep, tmp_path, capsys):
    assert sweep("--bits=3", "--vary=batch=1,3", "--vary=beam=1,2") == 0
    assert "Its float32" in capsys.readouterr().out
    varied = hwsim.load_results(tmp_path)
    suffixes = ["", "-beam2", "-batch3", "-batch3-beam2"]
    assert names(tmp_path) == [POINTS[0] + suffix for suffix in suffixes]
    assert any(warning.startswith("The beams differ") for warning in varied["warnings"])

    assert sweep("--bits=3", "--batch=3", "--beam=2", "--overwrite") == 0
    alone = hwsim.load_results(tmp_path)
    assert alone["float"]["bleu"] != varied["float"]["bleu"]
    for key in ("batch", "beam", "float_bleu", "bleu_delta_ci", "cycles", "power_w", "float32"):
        assert varied["points"][-1][key] == alone["points"][0][key], key


def test_two_dram_files_of_one_name_are_two_points_and_leave_no_path(
    command, tmp_path, monkeypatch
):
    monkeypatch.setattr(study, "render", lambda results, root: None)
    part, files = hwsim.Machine().dram_part.to_dict() | {"name": "../My <DRAM>"}, []
    for mw in (30, 60):
        files.append(tmp_path / f"{mw} mW.toml")
        files[-1].write_text(tomli_w.dumps(part | {"standby": {"mw": mw, "source": "a guess"}}))
    out, vary = tmp_path / "out", f"--vary=dram={files[0]},{files[1]}"
    assert main([*command, "--bits=3", vary, f"--out={out}"]) == 0
    low, high = hwsim.load_results(out)["points"]
    assert {path.name for path in out.glob("points/*")} == {low["name"], high["name"]}
    assert low["power_w"] < high["power_w"]
    assert str(tmp_path) not in (out / "results.json").read_text(encoding="utf-8")


def test_other_results_are_replaced_only_when_asked(sweep, finished, tmp_path, capsys):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    assert sweep("--bits=12", "--batch=2") == 2
    assert "another batch size" in capsys.readouterr().err
    assert names(tmp_path) == POINTS
    assert sweep("--bits=12", "--batch=2", "--overwrite") == 0
    assert names(tmp_path) == POINTS[1:] == [path.name for path in tmp_path.glob("points/*")]


def test_a_mismatch_fails_the_sweep_and_is_never_cached(sweep, tmp_path, monkeypatch, capsys):
    verify, options = rtl_check.verify, ("--bits=3", "--set=sram_kib=64")

    def failing(design, *, out, **rest):
        return replace(verify(design, **rest), mismatches=1, waveform=out / "mismatch.fst")

    with monkeypatch.context() as patch:
        patch.setattr(rtl_check, "verify", failing)
        assert sweep(*options) == 1
    assert "MISMATCH" in capsys.readouterr().out
    [point] = hwsim.load_results(tmp_path)["points"]
    assert point["rtl_check"]["waveform"] == f"points/{point['name']}/rtl/check/mismatch.fst"
    assert sweep(*options) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set=widths.decoder.*.fnn.up=4"], "matches no matrix product"),
        (["--set=max_dot_length=64"], "max_dot_length=96"),
        (["--calibration", "long.en"], "one sentence on each line"),
        (["--learn", "--learn-text", "long.en"], "one sentence on each line"),
        (["--calibration", "absent.en"], "cannot read absent.en"),
        (["--reference", "long.en"], "differ in length"),
        (["--technology", "long.en"], "not valid TOML"),
        (["--model", "."], "config.json"),
        (["--out", "long.en"], "is a file"),
        (["--out", "."], "report.html is not hwsim's"),
        (["--beam=65"], "give 1 to 64"),
        (["--vary=beam=1,65"], "give 1 to 64"),
        (["--set=max_context=64"], "max_context is for a language model"),
    ],
)
def test_bad_input_is_refused_before_any_translating(
    options, message, sweep, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "long.en").write_text("word " * 200)
    (tmp_path / "report.html").write_text("mine")
    forbid(monkeypatch, TranslationTask, "run_float")
    assert sweep("--bits=3", "--out=new", *options) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["long.en", "report.html"]


def test_calibrating_on_the_test_set_is_warned_of(sweep, command, tmp_path, capsys):
    (tmp_path / "report.html").touch()  # ends the sweep once its input has been checked
    sweep("--bits=3")
    assert "warning" not in capsys.readouterr().err
    sweep("--bits=3", command[3].replace("--source", "--calibration"))
    assert "3 of the 3 lines of the test set are also in" in capsys.readouterr().err


def test_bad_data_is_warned_of_in_the_results(sweep, command, tmp_path, capsys):
    (tmp_path / "wrong.fr").write_text("Ce n'est pas cela\n" * 3, encoding="utf-8")
    calibration = command[3].replace("--source", "--calibration")
    arguments = [option for option in command if not option.startswith("--reference")]
    wrong = f"--reference={tmp_path / 'wrong.fr'}"
    assert main([*arguments, calibration, wrong, "--bits=3", f"--out={tmp_path}"]) == 0
    assert "warning: The run has failed" in capsys.readouterr().err
    failed, *others = hwsim.load_results(tmp_path)["warnings"]
    assert failed.startswith("The run has failed")
    assert any(warning.endswith(f"flatters the scores: 3 for {POINTS[0]}.") for warning in others)


def test_the_model_gives_the_pair_and_unknown_tokens_are_counted(command, tmp_path, monkeypatch):
    monkeypatch.setattr(study, "render", lambda results, root: None)
    model = shutil.copytree(bilingual_folder(), tmp_path / "model")
    settings = {"source_lang": "eng", "target_lang": "zho"}
    (model / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")
    (tmp_path / "source").write_text("Snow \N{SNOWMAN} fell.\nHe left.\nShe won.", "utf-8")
    options = [f"--model={model}", f"--source={tmp_path / 'source'}", f"--out={tmp_path / 'out'}"]
    assert main([*command, *options, "--bits=3"]) == 0
    results = hwsim.load_results(tmp_path / "out")
    assert "tok:zh" in results["bleu_signature"]
    assert results["unknown_tokens"] == 1
    assert results["warnings"][-1].startswith("The sources hold 1 unknown token:")


def test_a_missing_simulator_exits_with_3(sweep, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert sweep() == 3
    assert "install Icarus" in capsys.readouterr().err


def test_two_runs_do_not_share_a_folder(sweep, tmp_path, capsys):
    with folder.open_folder(tmp_path):
        assert sweep() == 2
    assert "another run is writing" in capsys.readouterr().err
