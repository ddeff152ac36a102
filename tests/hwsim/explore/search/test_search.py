"""Whole searches of a tiny model.

Its weights are random and its BLEU is chaos, so the change in BLEU is made to follow the real KL.
"""

import json
import shutil

import pytest
import tomli_w

import hwsim
from hwsim.cli import main
from hwsim.explore import runner, study
from hwsim.explore.experiment import Experiment
from hwsim.explore.search.datapath_widths import SETTINGS
from hwsim.explore.search.trials import Trials
from hwsim.quantization.trial_quantizer import TrialQuantizer
from hwsim.report import rendering
from hwsim.tasks.translation import testset
from hwsim.tasks.translation.task import TranslationTask
from tests.hwsim.explore.sweeps import SOURCES, bilingual_folder, bilingual_model
from tests.tiny_models import SENTENCES, tiny_calibration

TEST_SOURCES = ["It is late.", "He fell."]
# Each free setting costs several quantizations, and the array is small so that its check is quick.
HELD = {
    **{setting: getattr(hwsim.Numerics(), setting) for setting in SETTINGS},
    **{
        "rows": 2,
        "columns": 2,
        "sram_kib": 64,
        "weight_block": "auto",
        "widths": {"logits": "w6a6"},
    },
}
del HELD["table_index_bits"]


@pytest.fixture(scope="module")
def scored():
    """The set and the checkpoint of each scoring, in order."""
    real, log = Experiment.quality, []
    six_bits = hwsim.quantize(
        bilingual_model(),
        hwsim.Numerics(weight_bits=6, activation_bits=6),
        calibration=tiny_calibration(),
    )
    nats = runner.divergence(bilingual_model(), six_bits, SOURCES)

    def quality(experiment, checkpoint):
        log.append((experiment.set, checkpoint.digest))
        delta = -0.3 * experiment.study.runner.divergence(checkpoint, SOURCES) / nats
        made_up = {"delta": delta, "interval": [1.1 * delta, 0.9 * delta]}
        return {**real(experiment, checkpoint), **made_up}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Experiment, "quality", quality)
        patch.setattr(study, "render", lambda results, root: None)  # The report has its tests.
        yield log


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("données")
    for name, lines in (("dev", SOURCES), ("test", TEST_SOURCES)):
        references = TranslationTask("en-de").run_float(bilingual_model(), lines, None).outputs
        for language, text in (("en", lines), ("de", references)):
            (data / f"{name}.{language}").write_text("\n".join(text), encoding="utf-8")
    (data / "held.toml").write_text(tomli_w.dumps(HELD), encoding="utf-8")
    return data


@pytest.fixture(scope="module")
def command(data):
    return [
        "search",
        "--max-bleu-loss=0.5",
        f"--model={bilingual_folder()}",
        f"--calibration={tiny_calibration()}",
        f"--design={data / 'held.toml'}",
    ]


@pytest.fixture(scope="module")
def both_sets(data):
    return [
        *(f"--dev-source={data / 'dev.en'}", f"--dev-reference={data / 'dev.de'}"),
        *(f"--source={data / 'test.en'}", f"--reference={data / 'test.de'}"),
    ]


@pytest.fixture(scope="module")
def finished(scored, command, both_sets, tmp_path_factory):
    out = tmp_path_factory.mktemp("search") / "a folder"
    assert main([*command, *both_sets, f"--out={out}"]) == 0
    return out, hwsim.load_results(out), list(scored)


def test_the_choice_is_a_mixture_within_the_budget_that_beats_the_unified_widths(finished):
    _, results, _ = finished
    chosen, *baselines = results["points"]
    assert (results["chosen"], chosen["role"]) == (chosen["name"], "chosen")
    assert results["search"]["verdict"] == chosen["verdict"] == "met"
    assert len(set(chosen["numerics"]["widths"].values())) > 2
    eight_bits, narrowest = baselines[0], baselines[1]
    assert (eight_bits["weight_bits"], eight_bits["name"]) == (8, results["search"]["baseline"])
    assert (narrowest["verdict"], narrowest["name"]) == ("met", results["search"]["best_unified"])
    assert all(chosen["energy_pj_per_token"] < p["energy_pj_per_token"] for p in baselines)
    assert chosen["numerics"]["table_index_bits"] < 8
    assert chosen["overflows"] == 0
    assert results["search"]["recommendation"].endswith("a set of 2 is too small to rely on.")


def test_the_test_set_sees_each_point_once_and_only_after_the_choice(finished):
    _, results, log = finished
    on_test = [("test", point["checkpoint_sha256"]) for point in results["points"]]
    assert log[-len(on_test) :] == on_test
    assert {role for role, _ in log[: -len(on_test)]} == {"development"}
    assert {point["set"] for point in (results["float"], *results["points"])} == {"test"}
    assert {trial["set"] for trial in results["search"]["trials"]} == {"development"}


def test_the_chosen_files_keep_what_was_held_and_cost_what_was_reported(finished):
    out, results, _ = finished
    chosen = results["points"][0]
    path = out / chosen["checkpoint"]
    design, checkpoint = (
        hwsim.load_design(path.with_name("design.toml")),
        hwsim.load_checkpoint(path),
    )
    assert design.name == chosen["name"]
    assert design.with_settings(HELD) == design
    assert checkpoint.numerics == design.numerics
    assert checkpoint.graph.ops["logits"].weight_format.bits == 6

    estimate = hwsim.estimate(checkpoint, TEST_SOURCES, design.machine)
    assert (estimate.energy_pj, estimate.cycles) == (chosen["energy_pj"], chosen["cycles"])
    fast, golden = (
        hwsim.translate(checkpoint, SENTENCES[1:2], backend=backend, hash_logits=True).logits_sha256
        for backend in ("fast", "golden")
    )
    assert fast == golden
    assert chosen["rtl_check"]["compared"] > 100
    assert chosen["rtl_check"]["mismatches"] == 0


def test_the_same_command_resumes_and_another_goal_is_refused(
    finished, command, both_sets, tmp_path, monkeypatch, capsys
):
    out, results, _ = finished
    again = [*command, *both_sets, f"--out={tmp_path}"]
    shutil.copy(out / "results.json", tmp_path)
    assert main([*again, "--minimize=area"]) == 2
    assert "a search for another goal" in capsys.readouterr().err
    assert hwsim.load_results(tmp_path) == results

    for owner, name in ((TrialQuantizer, "plan"), (TranslationTask, "run")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("work was done again"))
    assert main([*again, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == results


def test_a_power_limit_is_kept(finished, command, both_sets, tmp_path):
    _, unlimited, _ = finished
    [free] = (t for t in unlimited["search"]["trials"] if t["name"] == unlimited["chosen"])
    limit = 0.8 * free["power_w"]
    assert main([*command, *both_sets, f"--max-power-w={limit}", f"--out={tmp_path}"]) == 0
    results = hwsim.load_results(tmp_path)
    [chosen] = (t for t in results["search"]["trials"] if t["name"] == results["chosen"])
    assert chosen["power_w"] <= results["search"]["max_power_w"] == limit


def test_the_built_in_sample_gives_no_recommendation(finished, data, tmp_path, monkeypatch):
    # The sample's own sentences would only make this slower.
    monkeypatch.setattr(testset, "_sample_files", lambda pair: [data / "dev.en", data / "dev.de"])
    results = hwsim.search(
        bilingual_folder(),
        max_bleu_loss=0.5,
        settings=HELD,
        calibration=tiny_calibration(),
        out=tmp_path,
    )
    assert results["chosen"] is results["search"]["verdict"] is None
    assert results["search"]["recommendation"].startswith("No design is recommended")
    assert {(point["role"], point["set"]) for point in results["points"]} == {
        ("finalist", "development"),
        ("baseline", "development"),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-bleu-loss=-0.5", "--max-bleu-loss cannot be -0.5: give a number above 0"),
        ("--max-area-mm2=nan", "--max-area-mm2 cannot be nan"),
        ("--minimize=power", "choose from energy, onchip-energy, memory, area"),
        ("--set=sram=64", "did you mean sram_kib?"),
        ("--dev-source=dev.en", "add --dev-reference FILE"),
        ("--devset=wmt13 --dev-source=dev.en", "two development sets"),
        ("--source=test.en --reference=test.de", "never chooses on the test set; add --devset"),
        (
            "--dev-source=dev.en --dev-reference=dev.de --source=dev.en --reference=dev.de",
            "3 of the 3 lines of the test set are also in the development set",
        ),
    ],
)
def test_bad_input_is_refused_in_a_line(options, message, data, monkeypatch, capsys):
    monkeypatch.chdir(data)
    assert main(["search", "--max-bleu-loss=1", "--out=refused", *options.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (data / "refused").exists()


@pytest.mark.parametrize("flag", ["--dev-reference", "--reference"])
def test_a_failed_run_tries_nothing_and_recommends_nothing(
    flag, command, both_sets, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(Trials, "try_unified", lambda _: pytest.fail("the search went on"))
    monkeypatch.setattr(study, "render", rendering.render)
    lines = SOURCES if flag == "--dev-reference" else TEST_SOURCES
    (tmp_path / "wrong.fr").write_text("Ce n'est pas cela\n" * len(lines), encoding="utf-8")
    sets = [option for option in both_sets if not option.startswith(flag)]
    out = tmp_path / "out"
    assert main([*command, *sets, f"{flag}={tmp_path / 'wrong.fr'}", f"--out={out}"]) == 0
    results = hwsim.load_results(out)
    assert results["chosen"] is None
    page = (out / "report.html").read_text(encoding="utf-8")
    for view in (capsys.readouterr().out, page, json.dumps(results)):
        assert "are in the languages of --pair en-de" in view
        assert "No design is recommended, because float32" in view
