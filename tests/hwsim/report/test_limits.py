"""The roofline plot, and the sentence on what limits a machine."""

import pytest

from hwsim import write_report
from hwsim.report.figures.roofline import draw_roofline
from hwsim.results.warnings import warnings
from tests.hwsim.report.stored import MARKUP, Page, saved, stored, typed, untroubled


def test_the_plot_has_each_half_of_each_design_and_both_roofs():
    results = stored()
    [axes] = draw_roofline(typed(results)).axes
    drawn = [(line.get_marker(), line.get_xydata().tolist()) for line in axes.lines]
    for point in results["points"]:
        for marker, half in (("o", point["encoder"]), ("^", point["decoder"])):
            place = [half["macs"] / half["dram_bytes"], half["macs"] / half["cycles"]]
            assert (marker, [place]) in drawn
    machine = results["points"][0]["machine"]
    start, ridge, end = drawn[-1][1]
    assert ridge[1] == end[1] == machine["rows"] * machine["columns"]
    assert [y / x for x, y in (start, ridge)] == pytest.approx(2 * [machine["bus_bits"] / 8])


def test_a_stored_sentence_stays_text_and_a_copy_names_no_timeline(tmp_path):
    results = stored()
    found = {"limit": "bus", "setting": "=1", "value": 2, "speedup": 1.5, "sentence": MARKUP}
    results["points"][0].update(bottleneck=found, timeline="points/a/timeline.json")
    results["points"][1].update(bottleneck=None)
    write_report(saved(results, tmp_path / "results.json"), tmp_path / "out")
    page = Page(tmp_path / "out" / "report.html")
    assert MARKUP in page.text
    assert "script" not in [tag for tag, _ in page.tags]
    assert "timeline.json" not in page.text
    assert "<script>" not in (tmp_path / "out" / "results.md").read_text(encoding="utf-8")
    assert ",'=1," in (tmp_path / "out" / "results.csv").read_text(encoding="utf-8")


def test_the_sloping_roof_is_what_the_dram_sustains():
    results = stored()
    for point in results["points"]:
        point.update(dram_bytes_per_cycle=2.5)
    [axes] = draw_roofline(typed(results)).axes
    start, ridge, _ = axes.lines[-1].get_xydata()
    assert [y / x for x, y in (start, ridge)] == pytest.approx([2.5, 2.5])


def test_points_of_two_accelerators_are_warned_of():
    results = untroubled(stored())
    old, new = results["points"]
    assert not warnings(typed(results))
    new.update(lanes=2)
    [warning] = warnings(typed(results))
    assert warning.endswith(f"not comparable: measure {old['name']} again.")
