"""DRAM parts: their files, their channels, and their place in a design."""

import pickle
import re
from pathlib import Path

import pytest
import tomli_w

from hwsim import Design, InputError, Machine, load_design
from hwsim.circuit.top_level import make_circuit
from hwsim.design.dram import DramPart, shipped_part
from hwsim.explore.search.space import Space


def own_part(path, name="Ours", **tables):
    content = shipped_part("lpddr4").to_dict() | {"name": name}
    for table, figures in tables.items():
        content[table] = figures and content.get(table, {}) | figures
    path.write_text(tomli_w.dumps({key: value for key, value in content.items() if value}))
    return path


@pytest.mark.parametrize(
    ("settings", "channels", "bytes_per_cycle"),
    [
        ({}, 2, 16),
        ({"bus_bits": 1024}, 11, 128),
        ({"clock_mhz": 72}, 1, 16),
        ({"dram": "ddr3l"}, 3, 16),
        ({"dram_channels": 1}, 1, 6.4 * 0.919 / 0.5),
        ({"dram_channels": 8}, 8, 16),
    ],
)
def test_channels_keep_the_bus_fed_unless_they_are_set(settings, channels, bytes_per_cycle):
    machine = Machine(**settings)
    assert machine.channels == channels
    assert machine.dram_bytes_per_cycle == pytest.approx(bytes_per_cycle)


def test_channels_that_match_the_bus_exactly_feed_it(tmp_path):
    bandwidth = {"peak_gb_per_second": 3.2, "sustained_share": 0.7}
    machine = Machine(dram=own_part(tmp_path / "a.toml", bandwidth=bandwidth), clock_mhz=420)
    assert machine.channels == 3


def test_the_hardware_does_not_depend_on_the_dram():
    other = Design(machine=Machine(dram="ddr3l", dram_channels=1))
    assert make_circuit(other, "accelerator").config == make_circuit(Design(), "accelerator").config


def test_a_design_outlives_the_file_of_its_part(tmp_path):
    (tmp_path / "Parts").mkdir()
    part = own_part(tmp_path / "Parts" / "My DRAM.toml", standby={"mw": 5})
    (tmp_path / "design.toml").write_text('[machine]\ndram = "Parts/My DRAM.toml"')
    design = load_design(tmp_path / "design.toml")
    assert design == Design().with_settings({"dram": str(part)})
    space = Space.holding(tmp_path / "design.toml", {})
    part.unlink()
    design.save(tmp_path / "saved.toml")
    assert load_design(tmp_path / "saved.toml") == design == pickle.loads(pickle.dumps(design))
    assert design.machine.dram_part.standby.mw == 5
    assert space.contains(design)


def test_names_are_plain_and_tell_parts_apart(tmp_path):
    first, second = (
        Machine(dram=own_part(tmp_path / "a.toml", "../<b>LP 5</b>", standby={"mw": mw})).name
        for mw in (5, 6)
    )
    assert re.fullmatch("blp5b-[0-9a-f]{6}", first) and first != second
    assert Machine(dram="DDR3L", dram_channels=1).name == "channels1-ddr3l"
    assert Machine(dram="lpddr4").name == ""


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"bandwidth": {"sustained_share": 91.9}}, "sustained_share cannot be 91.9: .* to 1"),
        ({"bandwidth": {"peak_gb_per_second": 6400}}, "peak_gb_per_second cannot be 6400"),
        ({"standby": {"mw": "37"}}, "standby.mw cannot be '37': give a number"),
        ({"standby": {"mw": float("nan")}}, "standby.mw cannot be nan"),
        ({"refresh": {"interval_ms": 1}}, "did you mean interval_us"),
        ({"io": {"source": " "}}, "io.source cannot be ' '"),
        ({"interface": None}, "interface is missing"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(tmp_path, tables, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        Machine(dram=own_part(tmp_path / "mine.toml", **tables))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("lpddr5", "did you mean lpddr4"),
        ("absent.toml", "cannot read absent.toml"),
        (4, "give lpddr4, ddr3l or the path"),
        ({"format": 2}, "DRAM format 2 is newer"),
    ],
)
def test_a_wrong_setting_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        Design().with_settings({"dram": setting})


def test_the_manual_shows_a_whole_file(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "dram.md").read_text(encoding="utf-8")
    (tmp_path / "my.toml").write_text(re.search(r"(?s)```toml\n(.*?)```", page)[1])
    assert isinstance(Machine(dram=tmp_path / "my.toml").dram, DramPart)
