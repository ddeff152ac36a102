import tomllib

import pytest
import tomli_w

from hwsim.circuit.sizing import accelerator_config
from hwsim.cost.technologies.loading import DEFAULT_FILE, SHIPPED, load_technology
from hwsim.design import Design
from hwsim.errors import InputError
from tests.released.frozen import RELEASED

TEXT = DEFAULT_FILE.read_text(encoding="utf-8")
RELEASED_TEXT = (RELEASED / "technology-1.toml").read_text(encoding="utf-8")
ENTRIES = ["name", "int8_multiply", "int32_add", "float32_multiply", "float32_add"]


def load(tmp_path, content):
    path = tmp_path / "mine.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_technology(path)


def test_the_default_holds_the_published_figures():
    technology = load_technology()
    assert (technology.int8_multiply.pj, technology.float32_multiply.pj) == (0.2, 3.7)
    assert "Horowitz" in technology.int32_add.source


def test_sram_sizes_between_and_beyond_those_listed(tmp_path):
    reads = load(tmp_path, RELEASED_TEXT).sram.read_64_bits
    assert reads.pj_at(16) == pytest.approx((6.1 * 17.0) ** 0.5)
    assert reads.pj_at(4096) == pytest.approx(2 * 93.5)
    assert reads.pj_at(2) == pytest.approx(6.1 / 2)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, "\ufeff" + TEXT.replace("\n", "\r\n")) == load(tmp_path, TEXT)


def test_the_record_in_the_results_is_a_valid_file(tmp_path):
    assert load(tmp_path, tomli_w.dumps(load_technology().to_dict())) == load_technology()


@pytest.mark.parametrize(("scale", "lender"), [(0.1, "asap7"), (0.5, "45nm"), (6, "sky130")])
def test_a_released_file_borrows_from_the_technology_of_its_own_energies(scale, lender, tmp_path):
    content = tomllib.loads(RELEASED_TEXT)
    for entry in ("int8_multiply", "int32_add"):
        content[entry]["pj"] *= scale
    mine, theirs = load(tmp_path, tomli_w.dumps(content)), load_technology(lender)
    config = accelerator_config(Design())
    assert mine.int8_multiply.pj == 0.2 * scale
    assert mine.sram.memory(4096, 64).read_pj == pytest.approx(17.0)
    assert mine.sram.area_um2 == theirs.sram.area_um2
    assert mine.logic.leakage_mw_per_mm2 == theirs.logic.leakage_mw_per_mm2
    assert mine.path_ns(config) == pytest.approx(theirs.path_ns(config), rel=0.01)
    assert mine.idle_pj(config) == pytest.approx(theirs.idle_pj(config), rel=0.15)
    [note] = mine.borrowed
    assert f"come from {lender}" in note
    assert load(tmp_path, tomli_w.dumps(mine.to_dict())) == mine


def test_a_file_that_names_its_node_borrows_the_srams_of_that_node(tmp_path):
    mine = load(tmp_path, TEXT.replace("node_nm = 45", "node_nm = 12"))
    assert mine.sram == load_technology("asap7").sram
    assert mine.logic.gate_um2 == 0.798


def test_a_table_that_is_given_must_be_whole(tmp_path):
    with pytest.raises(InputError, match=r"logic\.gate_um2 is missing"):
        load(tmp_path, TEXT.replace("gate_um2 = 0.798", ""))


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_missing_entry_is_an_error(entry, tmp_path):
    content = load_technology().to_dict()
    del content[entry]
    with pytest.raises(InputError, match=f"mine.toml: {entry} is missing"):
        load(tmp_path, tomli_w.dumps(content))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[dram_bit]", "[dram_bits]", "did you mean dram_bit"),
        ("pj = 8.0", "pJ = 8.0", "did you mean pj"),
        ("pj = 8.0", 'pj = "8.0"', "without quotes"),
        ("pj = 8.0", "pj = -8.0", "above 0"),
        ("pj = 8.0", "pj = nan", "above 0"),
        ("pj = 8.0", "pj = true", "above 0"),
        ("pj = 8.0", "pj = 8,0", "not valid TOML.*line"),
        ("6.1, 17.0,", "6.1,", "one pj for each"),
        ("[8, 32, 256, 1024]", "[32, 8, 256, 1024]", "rising sizes"),
        ('"Horowitz, ISSCC 2014, 45 nm"', '" "', "int8_multiply.source"),
        ("format = 1", "format = 3", "upgrade hwsim"),
    ],
)
def test_a_fault_is_named(old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(tmp_path, RELEASED_TEXT.replace(old, new))


def test_utf_16_is_refused_with_the_cure(tmp_path):
    with pytest.raises(InputError, match=r"save it .* UTF-8"):
        load(tmp_path, TEXT.encode("utf-16"))


@pytest.mark.parametrize("name", ["sky130", "asap7"])
def test_a_characterized_file_reads_the_same_however_it_is_saved(name, tmp_path):
    shipped = load_technology(name)
    text = SHIPPED[name].read_text(encoding="utf-8")
    assert load(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) == shipped
    assert load(tmp_path, tomli_w.dumps(shipped.to_dict())) == shipped
    assert "published macros" in shipped.sram.source and "scaled from 45 nm" in shipped.note


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[logic.array_pj]", "[logic.array_pJ]", "did you mean array_pj"),
        ("\nmultipliers = ", "\nmultiplier = ", "did you mean multipliers"),
        ("beat_pj_per_mm2.weights]", "beat_pj_per_mm2.weight]", "did you mean weights"),
        ("other_path_ns = ", "other_path_ns = -", "logic.other_path_ns cannot be"),
        ("\nbits = [\n    4,", "\nbits = [", "one array_path_ns for each"),
        ("\nwords = [\n    4.0,", "\nwords = [", "one row of read_pj for each"),
    ],
)
def test_a_fault_in_a_characterized_file_is_named(old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(tmp_path, SHIPPED["sky130"].read_text(encoding="utf-8").replace(old, new))


@pytest.mark.parametrize("unit", ["hadamard", "rotary", "block_range"])
def test_a_unit_that_a_released_file_lacks_takes_the_prices_of_its_norm(unit):
    old = load_technology(RELEASED / "technology-2.toml")
    assert old.logic_um2(unit, {"gates": 10}) == old.logic_um2("norm", {"gates": 10}) > 0
    idle, busy = (old.cycle_pj(each, {"norm": 2}) for each in ("sequencer", "norm"))
    assert [old.cycle_pj(each, {unit: 2}) for each in ("norm", unit)] == [idle, busy]
    assert idle < busy
    assert any(unit in note for note in old.borrowed)


def test_a_deeper_table_lengthens_the_path_through_its_unit():
    sky130 = load_technology("sky130")
    config = accelerator_config(Design().with_settings({"table_index_bits": 12}))
    access_ns = sky130.sram.memory(4096, config.softmax.exponential_bits).access_ns
    assert sky130.path_ns(config) == access_ns + sky130.logic.after_read_ns["softmax"]
