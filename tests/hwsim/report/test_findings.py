"""What a report concludes from the points: the front, the recommendation, and their notes."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hwsim.report import notes, points
from hwsim.report.page import compared
from hwsim.report.recommendation import for_choice, recommendation
from hwsim.report.terminal import print_results
from hwsim.tasks.translation.bleu import METRIC
from tests.hwsim.report.stored import SEARCH, stored, typed, untroubled


def sweep(*designs, sentences=3003, caveat=None):
    """Each design is a name, its microjoules a token, the low end of its interval, mismatches."""
    results = untroubled(stored()) | {"sentences": sentences}
    results["testset"].update(name="news", caveat=caveat)
    model = results["points"][0]
    results["points"] = [
        model
        | {
            "name": name,
            "energy_pj_per_token": 1e6 * energy,
            "bleu_delta": lowest + 0.2,
            "bleu_delta_ci": [lowest, lowest + 0.4],
            "float32": model["float32"] | {"energy_pj_per_token": 1e8},
            "rtl_check": {"simulator": "icarus", "compared": 9, "mismatches": mismatches},
        }
        for name, energy, lowest, mismatches in designs
    ]
    return typed(results)


def test_a_sweep_recommends_the_least_energy_that_is_sure_to_be_within_budget():
    results = sweep(
        ("unsure", 10, -0.51, 0), ("faulty", 15, 0, 1), ("dear", 30, 0, 0), ("best", 20, -0.5, 0)
    )
    assert recommendation(results) == (
        "Build best, which needs the least energy of the swept designs within 0.5 BLEU of "
        "float32: 20.0 µJ per token, 0.20 of an ideal float32 machine's, for a change of -0.30 "
        "(-0.50 to -0.10) on news."
    )


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (sweep(("a", 1, 0, 0), caveat="A sample."), "built-in sample"),
        (sweep(("a", 1, 0, 0), sentences=99), "at least 100 sentences"),
        (sweep(("a", 1, 0, 1)), "none has passed its RTL check"),
        (sweep(("a", 1, -3, 0), ("b", 2, -1, 0)), "the nearest, b, changes it by -0.80"),
    ],
)
def test_a_sweep_says_why_it_recommends_nothing(results, reason):
    assert recommendation(results).startswith("No design is recommended")
    assert reason in recommendation(results)


@pytest.mark.parametrize(
    ("higher_is_better", "expected"), [(True, [(1, -4), (2, -1), (4, 0)]), (False, [(1, -5)])]
)
def test_the_front_has_the_points_that_no_other_beats(higher_is_better, expected):
    places = [(3, -1), (1, -5), (2, -1), (1, -4), (4, 0), (5, -0.5)]
    listed = [SimpleNamespace(cost=cost, delta=delta) for cost, delta in places]
    metric = replace(METRIC, higher_is_better=higher_is_better)
    front = points.pareto_front(listed, lambda point: point.cost, metric)
    assert [(point.cost, point.delta) for point in front] == expected


@pytest.mark.parametrize(
    ("change", "sentences", "expected"),
    [
        ({}, 100, "Build a 2x2 array .* 0.50 of the energy .* meets the budget of 0.5.$"),
        ({"set": "development"}, 100, "Build .* on news, the set that it was chosen on, it"),
        ({"bleu_delta_ci": [-0.6, 0]}, 100, "Build .* leaves the budget of 0.5 unresolved.$"),
        ({"bleu_delta_ci": [-2, -1]}, 100, "The search chose .* fails the budget of 0.5.$"),
        ({"latency_ms": 11}, 100, "The search chose .*; but its latency there is over the limit.$"),
        (
            {"power_w": 3},
            100,
            "The search chose .* at 3.00 W, .* its power there is over the limit",
        ),
        (
            {"rtl_check": {"simulator": "icarus", "compared": 9, "mismatches": 1}},
            100,
            "The search chose .* differs from",
        ),
        ({}, 99, "The search chose .*; but a set of 99 is too small to rely on.$"),
    ],
)
def test_a_search_says_what_stands_against_its_choice(change, sentences, expected):
    content = untroubled(stored(SEARCH)) | {"sentences": sentences}
    content["testset"].update(name="news")
    content["search"].update(max_bleu_loss=0.5, minimize="energy", max_latency_ms=10, max_power_w=2)
    content["points"][0].update(
        {"energy_pj_per_token": 1e6, "latency_ms": 9, "power_w": 1} | change
    )
    content["points"][1].update(energy_pj_per_token=2e6)
    results = typed(content)
    assert re.match(expected, for_choice(results, *results.points[:2]))


def test_long_names_are_shown_by_what_tells_them_apart():
    stem = "w5a8-res14-acc24-mul6-score12-mixed9cb48d"
    results = sweep(*((name, 1, 0, 0) for name in (f"{stem}-sram64", f"{stem}-sram96", "w8a8")))
    assert list(points.short_names(results).values()) == ["w5a8-mixed…sram64", "w5a8-mixed…sram96"]
    assert f"w5a8-mixed…sram64 is {stem}-sram64." in notes.notes(results)


def test_the_notes_give_each_part_its_node_and_source():
    technology = {
        "name": "mine",
        "logic": {"node_nm": 130.0, "source": "a library"},
        "sram": {"node_nm": 45.0, "source": "CACTI; scaled from 45 nm"},
        "dram_bit": {"pj": 8, "source": "a data sheet"},
    }
    assert set(notes.notes(typed(stored() | {"technology": technology}))) >= {
        "Logic figures: 130 nm: a library.",
        "SRAM figures: 45 nm: CACTI; scaled from 45 nm.",
        "DRAM figures: a data sheet.",
    }


def test_the_words_that_differ_are_marked():
    before, after = compared("Er ging heute fort", "Er lief schnell heute")
    assert before == [("Er", False), ("ging", True), ("heute", False), ("fort", True)]
    assert after == [("Er", False), ("lief schnell", True), ("heute", False)]


def test_the_terminal_explains_the_terms_under_each_table(capsys):
    print_results(typed(stored(SEARCH)))
    shown = [part for part in capsys.readouterr().out.split("\n\n") if part.startswith("Point")]
    terms = ("KL:", "Scales:", "Utilization:", "Roofline:", "MAC:", "Image:", "TOPS/W:", "RTL:")
    for table, term in zip(shown, terms, strict=True):
        assert term in " ".join(table.split())
