"""The report of a sweep, from results as the first release wrote them."""

import csv
import io
import os
import shutil
from pathlib import Path

import pytest

from hwsim import InputError, load_results, write_report
from hwsim.report import points, rendering, tables
from hwsim.report.latex import as_latex
from hwsim.results import folder
from tests.hwsim.report.stored import MARKUP, STORED, Page, saved, stored, typed


def renamed(results, suffix):
    return {**results, "points": [{**p, "name": p["name"] + suffix} for p in results["points"]]}


@pytest.fixture
def no_rendering(monkeypatch):
    monkeypatch.setattr(rendering, "render", lambda results, root: None)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A report with awkward names, a collapsed point and a failed check."""
    root, results = tmp_path_factory.mktemp("report"), stored()
    results["model"] = results["technology"]["name"] = MARKUP
    results["testset"]["name"] = "=1+1"
    narrow, wide = results["points"]
    narrow.update(bleu_delta=-24.0, bleu_delta_ci=[-24.6, -23.4])
    narrow["calibration"]["name"] = MARKUP
    first = {"element": "row 2, column 3", "expected": 5, "actual": -7}
    wide["rtl_check"].update(mismatches=2, first_mismatch=first)
    write_report(saved(results, root / "results.json"), root / "out")
    return root / "out"


def test_a_published_folder_holds_only_the_report(published):
    files = {path.relative_to(published).as_posix() for path in published.rglob("[!.]*.*")}
    figures = ("quality", "tradeoff", "memory", "energy", "cycles", "roofline", "layers", "area")
    assert files == {
        "report.html",
        "chip.tex",
        *(f"results.{suffix}" for suffix in ("json", "csv", "md", "tex")),
        *(f"figures/{name}.{suffix}" for name in figures for suffix in ("svg", "pdf", "png")),
    }
    results = load_results(published)
    assert [point["checkpoint"] for point in results["points"]] == [None, None]
    assert results["float"]["translations"] is None


def test_the_page_fetches_nothing_and_keeps_names_as_text(published):
    page = Page(published / "report.html")
    assert MARKUP in page.text
    assert "script" not in [tag for tag, _ in page.tags]
    keys = ("src", "href", "xlink:href")
    links = [found[key] for _, found in page.tags for key in keys if key in found]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert [tag for tag, _ in page.tags].count("svg") == 8
    ids = [found["id"] for _, found in page.tags if "id" in found]
    assert len(set(ids)) == len(ids)
    assert {link[1:] for link in links if link.startswith("#")} <= set(ids)


def test_the_page_shows_a_failed_check_and_every_tensor(published):
    text = Page(published / "report.html").text
    assert "The RTL of w8a8 failed its check" in text
    assert "row 2, column 3: expected 5, got -7" in text
    assert "w4a4 failed" not in text
    for kind in ("tensors", "products"):
        assert all(name in text for name in stored()["points"][0]["diagnostics"][kind]["name"])


@pytest.mark.parametrize("name", ["report.html", "results.csv", "results.md", "results.tex"])
def test_the_built_in_sample_is_labelled_wherever_it_is_scored(published, name):
    assert "model-written and too small" in (published / name).read_text(encoding="utf-8")


def test_the_csv_is_unrounded_and_holds_no_formula(published):
    rows = list(csv.DictReader(io.StringIO((published / "results.csv").read_text("utf-8"))))
    assert [row["name"] for row in rows] == ["float32", "w4a4", "w8a8"]
    assert float(rows[2]["kl"]) == stored()["points"][1]["kl"]
    assert (rows[1]["bleu_delta"], rows[1]["bleu_delta_low"]) == ("-24.0", "-24.6")
    assert (rows[1]["model"], rows[1]["testset"]) == (MARKUP, "'=1+1")


def test_the_markdown_table(published):
    lines = (published / "results.md").read_text(encoding="utf-8").splitlines()
    escaped = r"\<script\>alert(1)\</script\> \& \$x^\$ \| \*"
    assert any(line.startswith(escaped) for line in lines)
    rows = [line for line in lines if line.startswith("|")][:5]
    cells = [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]
    narrow, wide = (dict(zip(cells[0], row, strict=True)) for row in cells[3:])
    assert (narrow["Res./acc. bits"], narrow["95% interval"]) == ("24/18", "-24.60 to -23.40")
    assert (narrow["RTL"], wide["RTL"]) == ("equal", "MISMATCH")


def test_in_latex_a_name_stays_in_its_comment():
    results = stored() | {"model": "a\n\\input{b}\r\N{LINE SEPARATOR}}"}
    results["points"][0].update(name="w4a4-half_even", bleu_delta=-1.5)
    comment, *lines = as_latex(typed(results), tables.summary(typed(results))).splitlines()
    assert comment.startswith(r"% a \input{b} }, en-de")
    table = "\n".join(line for line in lines if not line.startswith("%"))
    assert table.isascii()
    assert r"\input" not in table
    assert r"w4a4-\\half\_even" in table
    assert " $-$1.50 " in table


def test_cut_off_translations_are_counted_in_the_summary():
    results = stored()
    results["points"][0]["capped"] = 1234
    table = tables.build(tables.summary(typed(results)), typed(results).points)
    assert table.rows[0][table.headers.index("Cut off")] == "1,234"


@pytest.mark.parametrize(
    "path",
    sorted((Path(__file__).parents[3] / "reports").glob("*/results.json")),
    ids=lambda path: path.parent.name,
)
def test_published_results_load_and_hold_no_sentence(path):
    results = load_results(path)
    assert results == stored(path)
    assert all(point.get("changed_sentences") is None for point in results["points"])
    record = results.record
    assert record.metric.text(record.float32.score) in results._repr_markdown_()


def test_unknown_keys_are_kept_at_every_depth(tmp_path):
    results = stored() | {"reviewer": "AB"}
    point = results["points"][0]
    for record in (point, point["machine"], point["diagnostics"]["products"], results["float"]):
        record.update(score="high", mine={"a": [1]})
    assert load_results(saved(results, tmp_path / "r.json")) == results


def test_a_file_name_in_another_encoding_is_saved(tmp_path):
    results = stored()
    results["testset"]["name"] = os.fsdecode("données.en".encode("latin-1"))
    with folder.open_folder(tmp_path) as output:
        folder.save(typed(results), output)
    assert load_results(tmp_path)["testset"]["name"] == "donn?es.en"


def test_a_check_that_compared_nothing_has_failed(tmp_path):
    results = stored()
    results["points"][0]["rtl_check"]["compared"] = 0
    assert load_results(saved(results, tmp_path / "r.json")).mismatched == ["w4a4"]


@pytest.mark.parametrize(
    ("value", "text"),
    [(12196.4, "12,196"), (45.44, "45.4"), (9.996, "10.0"), (0.000123, "0.000123"), (0, "0")],
)
def test_figures_keep_three_digits(value, text):
    assert tables.figure(value) == text


def test_sweeps_join_and_are_shown_family_by_family(tmp_path, no_rendering):
    learned = renamed(stored(), "-learned")
    learned["points"].reverse()
    results = write_report([STORED, saved(learned, tmp_path / "r.json")], tmp_path / "out")
    names = [row.name for row in points.with_float(results.record)]
    assert names == ["float32", "w4a4", "w8a8", "w4a4-learned", "w8a8-learned"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"pair": "en-fr"}, "language pair"),
        ({"model_sha256": "0"}, "model"),
        ({"beam": 4}, "beam"),
        ({"float": stored()["float"] | {"power_w": 0.5}}, "release's prices"),
    ],
)
def test_unlike_sweeps_do_not_join(change, reason, tmp_path):
    with pytest.raises(InputError, match=f"another {reason}"):
        write_report([STORED, saved(stored() | change, tmp_path / "r.json")], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_other_results_are_replaced_only_when_asked(tmp_path, no_rendering):
    out, other = tmp_path / "out", saved(renamed(stored(), "-learned"), tmp_path / "r.json")
    write_report(STORED, out)
    write_report(STORED, out)
    (out / "README.md").write_text("mine")
    with pytest.raises(InputError, match=r"further point w4a4.*--overwrite"):
        write_report(other, out)
    assert write_report(other, out, overwrite=True) == load_results(out)
    assert (out / "README.md").read_text() == "mine"


def test_clearing_a_folder_removes_only_our_figures(published, tmp_path):
    shutil.copytree(published, tmp_path, dirs_exist_ok=True)
    (tmp_path / "figures" / "floorplan.pdf").write_text("mine")
    with folder.open_folder(tmp_path) as output:
        output.clear()
    assert [path.name for path in tmp_path.rglob("[!.]*.*")] == ["floorplan.pdf"]


def test_a_sweep_keeps_its_paths_when_another_joins_it(tmp_path, no_rendering):
    other = saved(renamed(stored(), "-learned"), tmp_path / "other.json")
    results = write_report([saved(stored(), tmp_path / "results.json"), other], tmp_path)
    assert results["float"]["translations"] == "float32.txt"
    assert [bool(point["checkpoint"]) for point in results["points"]] == [True, True, False, False]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{\n "format": 1', '{"format": 2', "format 2.*upgrade hwsim"),
        ('{\n "format": 1,', "{", "format is missing"),
        ('"kl"', '"KL"', r"points\[0\].kl is missing: give a results.json"),
        ('"bleu_delta"', '"delta_bleu"', r"points\[0\].bleu_delta is missing"),
        ('"pair"', '"task": "speech", "pair"', "task: .*'speech'; upgrade hwsim"),
        ('"kl":', '"kl": NaN, "was":', r"points\[0\].kl cannot be None"),
        ('"name": "w8a8"', '"name": "../w8a8"', r"points\[1\].name cannot be"),
        ('"points": [', '"points": ', "not valid JSON"),
    ],
)
def test_results_that_cannot_be_read(old, new, message, tmp_path):
    path = tmp_path / "results.json"
    path.write_text(STORED.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_results(path)
