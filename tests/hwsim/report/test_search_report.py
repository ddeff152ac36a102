"""The report of a search, which has every figure."""

import re
from xml.etree import ElementTree

import pytest

from hwsim import InputError, load_results, write_report
from hwsim.report import figures, rendering
from hwsim.report.figures import costs
from hwsim.report.page import as_html
from hwsim.results import folder
from hwsim.results.merging import published
from tests.hwsim.report.stored import MARKUP, SEARCH, Page, saved, stored

SVG = "{http://www.w3.org/2000/svg}"
TEXTS = ("source", "reference", "float32", "translation")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    results = stored(SEARCH)
    results["search"]["development"]["name"] = MARKUP
    results["points"][0]["changed_sentences"][0].update({key: f"{key} {MARKUP}" for key in TEXTS})
    return folder.read_results(saved(results, tmp_path_factory.mktemp("search") / "results.json"))


@pytest.fixture(scope="module")
def drawings(results):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "_METADATA", {"svg": {}})  # the other formats take most of the time
        return figures.draw_all(results)


def page_of(results, drawings, folder):
    (folder / "report.html").write_text(as_html(results, drawings), encoding="utf-8")
    return Page(folder / "report.html")


def test_the_page_opens_with_the_recommendation_and_then_the_front(results, drawings):
    body = as_html(results, drawings).partition("<body>")[2]
    assert re.sub("<.*?>", "", body).strip().startswith(results.search.recommendation)
    sections = re.findall(r'<h2 id="(\w+)"', body)
    assert sections[:6] == ["front", "sensitivity", "energy", "cycles", "chip", "power"]
    assert body.count("<figure>") == len(drawings) == 10


def test_every_figure_is_one_that_a_folder_knows_for_ours(drawings):
    assert {f"figures/{name}.svg" for name in drawings} <= set(folder.VIEWS)


@pytest.mark.parametrize("name", ["tradeoff", "trials"])
def test_each_marker_has_its_details_over_it(name, results, drawings):
    root = ElementTree.fromstring(drawings[name].files["svg"])
    _, _, width, height = map(float, root.get("viewBox").split())
    markers = [group for group in root.iter(f"{SVG}g") if ":" in group.get("id", "")]
    assert len(markers) == 4 * len(results.search.trials if name == "trials" else results.points)
    for group in markers:
        use, point = group.find(f".//{SVG}use"), group.get("id").partition(":")[2]
        assert any(
            abs(spot.left * width - float(use.get("x"))) < 8
            and abs(spot.top * height - float(use.get("y"))) < 8
            for spot in drawings[name].spots
            if point in spot.names
        )


def test_the_details_of_a_design_are_those_of_the_set_that_its_figure_shows(results, drawings):
    scored, tried, *_ = re.findall(r"<figure>.*?</figure>", as_html(results, drawings), re.DOTALL)
    on_test, on_development = "-3.00 to +0.00", "-9.40 to +0.00"
    assert (on_test in scored, on_development in scored) == (True, False)
    assert (on_test in tried, on_development in tried) == (False, True)


def test_sentences_are_shown_as_text_and_left_out_of_a_copy(results, drawings, tmp_path):
    page = page_of(results, drawings, tmp_path)
    assert all(f"{key} {MARKUP}" in page.text for key in TEXTS)
    assert "script" not in [tag for tag, _ in page.tags]

    copy = page_of(published(results), drawings, tmp_path).text
    sources = [s.source for point in results.points for s in point.changed_sentences]
    assert not [source for source in sources if source in copy]
    assert "holds no text of the test set" in copy


def test_each_breakdown_of_cycles_adds_up_to_the_whole(results):
    whole = sorted(point.cycles_per_token / 1e3 for point in results.points)
    panels = costs.draw_cycles(results).axes
    assert len(panels) == 3
    for axes in panels:
        ends = [bar.get_x() + bar.get_width() for bar in axes.containers[-1]]
        assert sorted(ends) == pytest.approx(whole)


def test_a_sweep_joins_a_search_and_leaves_its_recommendation(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "render", lambda results, root: None)
    sweep = {key: value for key, value in stored(SEARCH).items() if key not in ("search", "chosen")}
    sweep["points"] = [sweep["points"][1] | {"name": "w9a9"}]
    swept = saved(sweep, tmp_path / "sweep.json")
    joined = write_report([SEARCH, swept], tmp_path / "out")
    assert (joined["chosen"], len(joined["points"])) == ("w12a12-2x2", 4)
    with pytest.raises(InputError, match="a search's recommendation"):
        write_report(swept, tmp_path / "out")


def test_a_damaged_search_is_refused_by_the_place(tmp_path):
    results = stored(SEARCH)
    results["search"]["sensitivity"]["kl"][2][1] = "high"
    with pytest.raises(InputError, match=r"search.sensitivity.kl\[2\]\[1\] cannot be 'high'"):
        load_results(saved(results, tmp_path / "results.json"))
