"""Power, the notes on prices, and float32's place, in every view of the results."""

import csv
import io

import pytest

from hwsim.report import exports, notes, tables
from hwsim.report.figures import Drawing
from hwsim.report.latex import as_latex
from hwsim.report.page import as_html
from hwsim.report.points import in_order, with_float
from hwsim.report.terminal import print_results
from tests.hwsim.report.stored import MARKUP, stored, typed, untroubled

SHARED, OWN = "The clock is lowered.", "One channel holds the bus back."
FIGURES = {
    "power_w": 7.77,
    "onchip_power_w": 0.666,
    "dram_gb_per_second": 55.5,
    "dram_channels": 44,
    "tops_per_watt": 0.333,
    "onchip_tops_per_watt": 2.22,
}
# float32's ideal speed, which no table may set beside that of a program.
IDEAL = {
    "cycles_per_token": 919_191,
    "tokens_per_second": 828_282,
    "latency_ms": 737_373,
    "first_token_ms": 646_464,
    "power_w": 565_656,
    "dram_gb_per_second": 474_747,
}


@pytest.fixture
def results():
    content = untroubled(stored())
    content["float"].update(IDEAL, roofline_tokens_per_second=1234, notes=[SHARED])
    for point in content["points"]:
        point.update(FIGURES, dram=MARKUP, roofline_tokens_per_second=4321, notes=[SHARED])
        point["float32"].update(roofline_tokens_per_second=1000)
    content["points"][0]["notes"].append(OWN)
    return typed(content)


@pytest.fixture
def views(results, capsys):
    print_results(results)
    blank = Drawing({"svg": b"<svg/>"}, [])
    names = ("tradeoff", "layers", "energy", "cycles", "roofline", "quality", "memory", "area")
    return {
        "terminal": capsys.readouterr().out,
        "markdown": exports.as_markdown(results),
        "page": as_html(results, dict.fromkeys(names, blank)),
        "latex": as_latex(results, tables.chip_in_full("token")),
    }


def test_every_view_has_the_power_the_bandwidth_and_the_efficiency(results, views):
    for name, view in views.items():
        assert [x for x in ("7.77", "55.5", "44", "0.333", "2.22") if x not in view] == [], name
    row = list(csv.DictReader(io.StringIO(exports.as_csv(results))))[1]
    assert {key: float(row[key]) for key in FIGURES} == FIGURES
    assert row["notes"] == f"{SHARED} {OWN}"


def test_each_note_is_shown_once_and_names_its_points(views):
    for name, view in views.items():
        assert (view.count(SHARED), view.count(OWN)) == (1, 1), name
        assert f"w4a4: {OWN}" in view
        assert f": {SHARED}" not in view


def test_the_speed_of_float32_stands_only_beside_rooflines(results, views):
    for name, view in views.items():
        assert [key for key, value in IDEAL.items() if f"{value:,}" in view] == [], name
        assert "1,234" in view
        assert "4,321" in view
    table = tables.build(tables.roofline("token"), with_float(results))
    assert [row[table.headers.index("Speed-up")][:4] for row in table.rows] == ["", "4.32", "4.32"]


def test_the_name_of_a_dram_part_stays_text(views):
    assert "<script>" not in views["markdown"] + views["page"] + views["latex"]


def test_results_of_the_release_say_what_their_prices_lack():
    [note] = notes.price_notes(in_order(typed(stored())))
    assert note.startswith("An earlier release counted these costs.")
