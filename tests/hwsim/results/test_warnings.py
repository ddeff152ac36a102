"""Every view of the results carries the warnings."""

import pytest

from hwsim.report import exports, notes, tables
from hwsim.report.figures import draw_all
from hwsim.report.latex import as_latex
from hwsim.report.page import as_html
from hwsim.report.recommendation import recommendation, recommended
from hwsim.report.terminal import print_results
from hwsim.results.merging import merge
from hwsim.results.warnings import warnings
from tests.hwsim.report.stored import SEARCH, stored, troubled, typed, untroubled

HEADLINES = [
    "The run has failed, since float32 itself scores only 0.08 BLEU",
    "Some translations were cut off",
    "The points were calibrated on different text",
    "Test lines are also in the text to calibrate",
    "The sources hold 4 unknown tokens",
]


def test_a_sound_run_has_no_warning():
    assert (
        warnings(typed(untroubled(stored()))) == warnings(typed(untroubled(stored(SEARCH)))) == []
    )


def test_every_view_has_every_warning(capsys):
    results = typed(troubled(stored()))
    print_results(results)
    views = [
        capsys.readouterr().out,
        " ".join(merge(results, results).warnings),
        exports.as_csv(results),
        exports.as_markdown(results),
        as_html(results, draw_all(results)).partition("<figure>")[0],
        notes.caption(results),
        as_latex(results, tables.summary(results)).partition(r"\bottomrule")[2],
        as_latex(results, tables.chip_in_full("token")).partition(r"\bottomrule")[2],
    ]
    for view in views:
        assert [headline for headline in HEADLINES if headline not in view] == []


def test_the_warnings_say_which_points_and_texts():
    _, cut_off, calibration, *_ = warnings(typed(troubled(stored())))
    assert cut_off.endswith("sentences, 2 by w4a4.")
    assert calibration.endswith("w4a4 on a.txt (hash 11111111); w8a8 on a.txt (hash 00000000).")


def test_learning_on_different_text_is_pointed_out():
    results = untroubled(stored())
    for point in results["points"]:
        point["learning"] = {"text": [{"name": "b.txt", "sha256": point["name"]}], "targets": []}
    (warning,) = warnings(typed(results))
    assert warning.startswith("The points learned on different text")


@pytest.mark.parametrize("failing", ["sweep", "test", "development"])
def test_a_failed_run_recommends_nothing(failing):
    results = untroubled(stored() if failing == "sweep" else stored(SEARCH))
    assert recommended(typed(results))
    scores = results["search"]["development"] if failing == "development" else results["float"]
    scores["bleu"] = 2.5
    results = typed(results)
    assert recommended(results) is None
    assert recommendation(results).startswith("No design is recommended, because float32")
    assert "(chosen)" not in exports.as_markdown(results)
