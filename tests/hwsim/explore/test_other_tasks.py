"""Whole sweeps and searches of a tiny language model and a tiny classifier."""

import csv
import json
import math
import re

import pytest
import torch
import transformers

import hwsim
from hwsim.backends import open_backend
from hwsim.backends.fast.backend import FastBackend
from hwsim.cli import main
from hwsim.explore import study
from hwsim.explore.search.datapath_widths import SETTINGS
from hwsim.report.notebook import ResultsDict
from hwsim.tasks.language_model import losses
from hwsim.tasks.language_model.task import LanguageModelProbe
from tests.hwsim.report.stored import Page
from tests.tiny_models import tiny_calibration, tiny_folder, tiny_model

TEXT = "Snow  lay on the hills.\n\nThe price of wool is low, and so he left early.\n" * 2
CONTEXT = 24
PAIRS = [("Snow fell.", "It is cold."), ("He left.", "She won."), ("Wool is dear.", "It is not.")]
MACHINE = {"array": "2x2"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("données")
    (data / "text.txt").write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    # The first two have the float model's own label, and the last has another.
    labels = hugging_face_labels()
    labels[-1] = (labels[-1] + 1) % 3
    rows = (f"{n}\t{a}\t{b}\t{labels[n]}\n" for n, (a, b) in enumerate(PAIRS))
    (data / "dev.tsv").write_text("idx\tsentence1\tsentence2\tlabel\n" + "".join(rows))
    return data


@pytest.fixture
def unrendered(monkeypatch):
    monkeypatch.setattr(study, "render", lambda results, root: None)


def hugging_face_labels():
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder("bert"))
    inputs = (tokenizer(*pair, return_tensors="pt") for pair in PAIRS)
    return [int(tiny_model("bert").module(**each).logits.argmax()) for each in inputs]


def windows():
    tokens = transformers.AutoTokenizer.from_pretrained(tiny_folder("llama"))(TEXT).input_ids
    assert len(tokens) % CONTEXT
    return torch.tensor(tokens[: len(tokens) // CONTEXT * CONTEXT]).view(-1, CONTEXT)


def sweep_text(data, out, **options):
    usual = {"text": data / "text.txt", "context": CONTEXT, "calibration": tiny_calibration()}
    return hwsim.sweep(tiny_folder("llama"), out=out, **usual | {"settings": MACHINE} | options)


@pytest.fixture(scope="module")
def swept(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "render", lambda results, root: None)
        return sweep_text(data, data / "whole", bits=8)


def test_float_perplexity_is_that_of_transformers(swept):
    ids = windows()
    loss = tiny_model("llama").module(input_ids=ids, labels=ids).loss
    assert (swept["task"], swept["windows"], swept["context"]) == ("language_model", len(ids), 24)
    assert swept["float"]["perplexity"] == pytest.approx(math.exp(loss), rel=1e-5)


def test_a_point_s_perplexity_and_kl_come_from_its_integer_logits(swept, data):
    [point], ids = swept["points"], windows()
    checkpoint = hwsim.load_checkpoint(data / "whole" / point["checkpoint"])
    backend = open_backend(checkpoint, "reference")
    codes = torch.stack([torch.tensor(backend.forced_logits((), w)) for w in ids.tolist()])
    ours = (codes.double() * math.log(2) / 2**checkpoint.graph.logit_fraction_bits).log_softmax(-1)
    theirs = tiny_model("llama").module(input_ids=ids).logits.double().log_softmax(-1)
    divergences = (theirs.exp() * (theirs - ours)).sum(-1)
    loss = -ours[:, :-1].gather(2, ids[:, 1:, None]).mean()
    assert point["perplexity"] == pytest.approx(math.exp(loss), rel=1e-5)
    assert point["kl"] == pytest.approx(float(divergences.mean()), rel=1e-2)
    assert point["kl_windows"] == point["windows"] == len(ids)
    low, high = point["perplexity_delta_ci"]
    assert low <= point["perplexity"] - swept["float"]["perplexity"] <= high
    assert point["rtl_check"]["mismatches"] == 0 < point["rtl_check"]["compared"]


def test_the_name_is_the_user_s_and_the_saved_design_has_the_family_s_defaults(swept, data):
    [point] = swept["points"]
    assert (point["name"], point["numerics"]["token_ranges"]) == ("w8a8-2x2", True)
    assert hwsim.load_design(data / "whole/points/w8a8-2x2/design.toml").numerics.token_ranges


def test_the_costs_are_those_of_an_estimate_for_the_same_lengths(swept):
    assert (swept["source_tokens"], swept["output_tokens"]) == (12, 3)
    design = hwsim.Design().with_settings(MACHINE)
    estimate = hwsim.estimate_config(
        tiny_folder("llama"), design, source_tokens=12, output_tokens=3
    )
    for key in ("first_token_ms", "tokens_per_second", "kv_cache_bytes"):
        assert swept["points"][0][key] == pytest.approx(estimate.to_dict()[key], rel=0.02)


def test_turning_a_family_s_default_off_is_another_point(swept, data, tmp_path, unrendered):
    results = sweep_text(data, tmp_path, bits=8, vary={"token_ranges": "auto,false"}, limit=1)
    found = {point["name"]: point["numerics"]["token_ranges"] for point in results["points"]}
    assert found == {"w8a8-2x2": True, "w8a8-notoken-2x2": False}


def test_no_window_is_run_twice_even_if_the_sweep_is_stopped(
    swept, data, tmp_path, monkeypatch, unrendered
):
    monkeypatch.setattr(LanguageModelProbe, "kl_examples", 2)
    real, ran, stops = FastBackend.forced_logits, [], [4]

    def counted(backend, source, window):
        if [len(ran)] == stops:
            stops.clear()
            raise KeyboardInterrupt
        ran.append(window)
        return real(backend, source, window)

    monkeypatch.setattr(FastBackend, "forced_logits", counted)
    monkeypatch.setattr(losses.FloatScorer, "loss", lambda *_: pytest.fail("float32 ran again"))
    with pytest.raises(KeyboardInterrupt):
        sweep_text(data, tmp_path, bits=7)
    assert sweep_text(data, tmp_path, bits=7)["points"][0]["kl_windows"] == 2
    assert sorted(ran) == sorted(windows().tolist())


def test_sweeps_with_different_limits_join_in_one_report(swept, data, tmp_path, unrendered):
    short = sweep_text(data, tmp_path / "short", bits=[3, 8], limit=2)
    with pytest.raises(hwsim.InputError, match="another --limit"):
        sweep_text(data, tmp_path / "short", bits=8)
    joined = hwsim.write_report([data / "whole", tmp_path / "short"], tmp_path / "both")
    assert (joined["windows"], joined["float"]) == (
        swept["windows"],
        swept["float"] | {"losses": None},
    )
    wide, narrow = joined["points"]
    assert (wide["windows"], narrow["windows"]) == (swept["windows"], 2)
    assert narrow["float_perplexity"] == short["float"]["perplexity"]
    assert narrow["perplexity_delta"] == narrow["perplexity"] - narrow["float_perplexity"]

    text = Page(tmp_path / "both" / "report.html").text
    assert all(words in text for words in ("Its float32", "First token ms", "KV MB at 96"))
    assert not re.search("BLEU|greedy|[Cc]ut off|[Ss]entences|translat|[Ee]ncoder", text)
    with (tmp_path / "both" / "results.csv").open() as file:
        assert [row["windows"] for row in csv.DictReader(file)][:2] == [str(swept["windows"]), "2"]


def test_a_ruined_model_s_perplexity_stays_short(swept):
    ruined = json.loads(json.dumps(swept))
    ruined["points"][0].update(
        perplexity=3e41, perplexity_delta=3e41, perplexity_delta_ci=[1e40, 1e300]
    )
    table = ResultsDict(ruined)._repr_markdown_()
    assert re.search(
        r"3\.0e\+41 \| +\+3\.0e\+41 \| .*e\+\d\d. \| +\+1\.0e\+40 to \+1\.0e\+300", table
    )


def test_calibrating_on_the_test_text_is_noticed(data, tmp_path, unrendered):
    results = sweep_text(data, tmp_path, bits=8, calibration=data / "text.txt", limit=2)
    assert results["points"][0]["leaked"] == 2
    assert "flatters the scores" in results["warnings"][0]


def test_a_classifier_s_accuracy_and_agreement(data, tmp_path, capsys):
    command = ["sweep", f"--model={tiny_folder('bert')}", f"--examples={data / 'dev.tsv'}"]
    options = ["--bits=2,12", "--array=2x2", f"--calibration={tiny_calibration()}"]
    assert main([*command, *options, f"--out={tmp_path}"]) == 0
    results = hwsim.load_results(tmp_path)
    assert (results["task"], results["examples"]) == ("classification", 3)
    narrow, wide = results["points"]
    assert results["float"]["accuracy"] == wide["accuracy"] == 2 / 3
    assert (wide["agreement"], wide["accuracy_delta_ci"]) == (1, [0, 0])
    labels = (tmp_path / narrow["labels"]).read_text().split()
    expected = [results["label_names"][n] for n in hugging_face_labels()]
    assert narrow["agreement"] == sum(map(str.__eq__, labels, expected)) / 3
    assert wide["kl"] < 1e-4 < narrow["kl"]
    for text in (capsys.readouterr().out, Page(tmp_path / "report.html").text):
        assert "Agreement" in text
        assert not re.search("BLEU|greedy|[Cc]ut off|per token|/token|generated token|ecoder", text)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("llama", "sweep --testset=wmt14", "--testset is for a translation model.* give --text"),
        ("llama", "sweep --beam=4", "--beam is for a translation model"),
        ("llama", "sweep --context=97", "97 tokens is beyond the max_position_embeddings"),
        ("llama", "sweep --context=1", "--context cannot be 1"),
        ("llama", "sweep --source-tokens=90 --output-tokens=8", "cannot be 8: give 1 to 7"),
        ("llama", "sweep --set=max_context=16", "max_context is 16, and a sequence has 96"),
        ("llama", "search --max-bleu-loss=1", "give --max-perplexity-loss, and not --max-bleu"),
        ("llama", "search --max-perplexity-loss=1 --text=text.txt", "add --dev-text FILE"),
        (
            "llama",
            "search --max-perplexity-loss=1 --text=text.txt --dev-text=text.txt",
            "also in the development set",
        ),
        ("bert", "sweep", "--examples FILE"),
        ("bert", "sweep --text=text.txt", "--text is for a language model.* is a classifier"),
        ("bert", "search --max-accuracy-loss=0.1 --devset=wmt13", "--devset .* --dev-examples"),
        ("marian", "sweep --examples=dev.tsv", "--examples is for a classifier"),
        ("marian", "sweep --context=8", "--context is for a language model"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(
    family, options, message, data, monkeypatch, capsys
):
    monkeypatch.chdir(data)
    assert main([*options.split(), f"--model={tiny_folder(family)}", "--out=refused"]) == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("family", "metric", "options"),
    [
        ("llama", "perplexity", {"dev_text": "text.txt", "context": CONTEXT}),
        ("bert", "accuracy", {"dev_examples": "dev.tsv"}),
    ],
)
def test_a_search_takes_its_budget_in_the_task_s_metric(
    family, metric, options, data, tmp_path, monkeypatch, unrendered
):
    monkeypatch.chdir(data)
    budget = {"perplexity": 8.0, "accuracy": 0.01}[metric]
    held = {setting: getattr(hwsim.Numerics(), setting) for setting in SETTINGS}
    results = hwsim.search(
        tiny_folder(family),
        **{f"max_{metric}_loss": budget},
        **options,
        settings=held | MACHINE | {"sram_kib": 64, "bus_bits": 64},
        calibration=tiny_calibration(),
        out=tmp_path,
    )
    chosen, search = results["points"][0], results["search"]
    assert (results["chosen"], search[f"max_{metric}_loss"]) == (chosen["name"], budget)
    assert results.record.metric.loss(chosen[f"{metric}_delta"]) <= budget
    assert "finalist" in {trial["role"] for trial in search["trials"]}
    if family == "llama":
        rows, *_, smallest = search["block_sizes"]
        assert smallest["relative_cost"] > rows["relative_cost"] == 1
        assert smallest["kl"] != rows["kl"]
    assert f"changes {metric} by" in search["recommendation"]
