import gzip

import numpy as np
import pytest

from hwsim import InputError
from hwsim.synthesis import liberty_syntax
from hwsim.synthesis.cells import Table, Tables
from hwsim.synthesis.library import load_library
from tests.tiny_library import GATES, PICO, liberty

TEXT = liberty()


def load(tmp_path, *contents, dont_use=()):
    paths = [tmp_path / f"cell é {n}.lib" for n in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_library(paths, dont_use)


def numbers(value):
    """Every number of a cell, in order."""
    if isinstance(value, list | tuple):
        return [number for each in value for number in numbers(each)]
    return [] if isinstance(value, str) else [value]


def figures(library):
    return [library.volts, *numbers([list(vars(cell).values()) for cell in library.cells])]


def cell_of(library, name):
    return next(cell for cell in library.cells if cell.name == name)


def test_cells_are_known_by_what_they_do(tmp_path):
    library = load(tmp_path, TEXT)
    truths = {name: cell_of(library, name).truth for name in ("NAND2", "XOR2", "AOI21")}
    assert truths == {"NAND2": 0b0111, "XOR2": 0b0110, "AOI21": 0b00000111}
    flop = library.flop
    assert (flop.inputs, flop.tied, flop.output, flop.truth) == (["CK", "D", "RN"], [1], "QN", 1)
    assert (library.clock_gate.inputs, library.buffer.name) == (["CK", "E"], "BUF")


def test_a_flop_that_stores_the_complement_is_inverted_once(tmp_path):
    stored = TEXT.replace('next_state : "D"', 'next_state : "!D"')
    assert load(tmp_path, stored).flop.truth == 0
    assert load(tmp_path, stored.replace('function : "IQN"', 'function : "IQ"')).flop.truth == 1


@pytest.mark.parametrize(
    "contents",
    [
        [liberty(units=PICO)],
        [gzip.compress(TEXT.encode())],
        ["\ufeff" + TEXT.replace("\n", "\r\n")],
        [TEXT.replace("Made up", "Müller ©").encode("latin-1")],
        [TEXT.replace("cell (INV)", 'cell("INV")').replace("values (", "values ( \\\n")],
        [liberty(GATES, name="tiny_logic"), liberty(["DFF", "ICG"], PICO, "tiny_flops")],
        [liberty(GATES, name="tiny_logic") + liberty(["DFF", "ICG"], name="tiny_flops")],
        [TEXT, TEXT],
        [TEXT.replace(";\n", "\n").replace(" {\n", " // a { note\n{\n")],
        [TEXT.replace("\n", "\r")],
        [TEXT.replace("area :", 'comment : "a \\" ; } /*"; vil : 0.3 * VDD;\narea /* um2 */ :')],
    ],
    ids=[
        "units",
        "gzip",
        "windows",
        "latin-1",
        "quotes",
        "split",
        "joined",
        "twice",
        "no semicolons",
        "mac",
        "strings",
    ],
)
def test_the_same_library_saved_another_way_reads_the_same(contents, tmp_path):
    library = load(tmp_path, *contents)
    assert library.name == "tiny"
    assert figures(library) == pytest.approx(figures(load(tmp_path, TEXT)), rel=1e-8)


def test_timing_takes_the_top_of_a_capacitance_range_and_power_does_not(tmp_path):
    inverter = cell_of(load(tmp_path, liberty(ranges=True)), "INV")
    assert inverter.max_capacitance_pf == [[0.003, 0.004]]
    assert inverter.capacitance_pf == [[0.002, 0.002]]


def test_a_table_may_have_the_load_first(tmp_path):
    first, second = "input_net_transition", "total_output_net_capacitance"
    swapped = TEXT.replace(f"{first}; variable_2 : {second}", f"{second}; variable_2 : {first}")
    plain, turned = (cell_of(load(tmp_path, t), "INV").arcs[0].delay for t in (TEXT, swapped))
    assert turned == (plain.across, plain.down, np.transpose(plain.values).tolist())


def test_tables_are_read_between_and_beyond_their_points():
    tables = Tables(
        [
            Table([0, 1], [0, 2], [[0, 2], [10, 12]]),
            Table([0, 1, 3], [0, 1], [[0, 0], [1, 1], [9, 9]]),
        ]
    )
    found = tables.at([0, 0, 1, 1, 1], [0.5, -1, 0.5, 2, 4], [1, 4, 0, 0, 0])
    assert found.tolist() == [6, -6, 0.5, 5, 13]


def test_rails_add_up_and_a_default_only_fills_gaps(tmp_path):
    def group(energy, rail, when=""):
        condition = f'when : "{when}";' * bool(when)
        table = f'power (scalar) {{ values ("{energy}"); }}'
        return f"internal_power () {{ related_pg_pin : {rail}; {condition} {table} }}\n"

    groups = group(1, "VDD", "B") + group(10, "VDD") + group(100, "VSS", "!B & Y")
    head, tail = TEXT.split("cell (NAND2)")
    text = head + "cell (NAND2)" + tail.replace("pin (A) {", "pin (A) {" + groups, 1)
    powers = [p for p in cell_of(load(tmp_path, text), "NAND2").powers if not p.at_output]
    by_state = sum(np.array(power.shares) * power.energy.values[0][0] for power in powers)
    assert by_state.tolist() == [110, 110, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid Liberty"),
        ("module top; endmodule", "not valid Liberty: .* line 1"),
        ("cell (INV) { area : 1; }", "no library group"),
        (TEXT[: len(TEXT) // 2], "not valid Liberty"),
        (TEXT.replace("area : 4;", "area 4;", 1), r"at line \d+, 'area 4;'"),
        (gzip.compress(TEXT.encode())[:-20], "damaged gzip"),
        (TEXT.replace("area : 4;", "", 1), "in the cell BUF: area is missing"),
        (TEXT.replace("area : 4;", "area : big;", 1), "in the cell BUF: area holds 'big'"),
        (TEXT.replace("area : 4;", 'area : "4,5";', 1), "in the cell BUF: area cannot be '4,5'"),
        (TEXT.replace("area : 4;", "area : -4;", 1), "in the cell BUF: area cannot be"),
        (TEXT.replace('"0.023, ', '"', 1), "in the cell INV: cell_rise has 8 values, not 9"),
        (TEXT.replace('"0.023, ', '"nan, ', 1), "in the cell INV: cell_rise .* not finite"),
        (TEXT.replace("cell_rise (delay)", "cell_rise (other)", 1), "template other"),
        (TEXT.replace("cell_rise", "cell_other", 1), "INV: it has no delay table from A to Y"),
        (TEXT.replace('"A^B"', '"A^Z"'), "in the cell XOR2: .* names Z"),
        (TEXT.replace('"A^B"', '"A^"'), "in the cell XOR2: .* not a Boolean function"),
        (TEXT.replace('"1ns"', '"1 year"'), "time_unit cannot be '1 year'"),
        (TEXT.replace("capacitive_load_unit (1, pf);", ""), "capacitive_load_unit is missing"),
        (
            liberty(ranges=True).replace("(0.001, 0.003)", "(1)"),
            "INV: rise_capacitance_range cannot",
        ),
        (TEXT.replace("table_lookup", "generic_cmos"), "only table_lookup"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) and len(value) < 70 else "file",
)
def test_a_broken_file_is_named_with_its_fault(content, message, tmp_path):
    with pytest.raises(InputError, match=f"cell é 0.lib .*{message}"):
        load(tmp_path, content)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gzip.compress(bytes(1 << 20)) * 4096, "limit of 128 MiB"),
        (lambda: "a () {" * 10_000, "nest over 32 deep"),
        (lambda: "a : b;" * 30_000, "limit of 100,000 words"),
        (lambda: 'a : "' + "x" * 200_000, "over 100,000 bytes"),
        (lambda: "/* " * 500_000, "no library group"),
        (lambda: TEXT.replace("A^B", "(" * 5000 + "A" + ")" * 5000), "over 2,000 characters"),
        (lambda: TEXT.replace("0.01, 0.1, 0.5", str(list(range(99)))[1:-1]), "over 50 points"),
    ],
    ids=["bomb", "deep", "long", "string", "comments", "function", "table"],
)
def test_a_file_past_a_limit_is_refused(make, message, tmp_path, monkeypatch):
    monkeypatch.setattr(liberty_syntax, "MAX_TOKENS", 100_000)
    with pytest.raises(InputError, match=message):
        load(tmp_path, make())


@pytest.mark.parametrize(
    ("dropped", "need"),
    [
        (["DFF"], "a rising-edge D flip-flop"),
        (["INV"], "an inverter"),
        (["BUF"], "a buffer"),
        (["NAND2", "NOR2"], "a two-input NAND"),
    ],
)
def test_a_lacking_cell_is_named(dropped, need, tmp_path):
    kept = [name for name in (*GATES, "DFF") if name not in dropped]
    with pytest.raises(InputError, match=f"lack {need}"):
        load(tmp_path, liberty(kept))
    with pytest.raises(InputError, match=f"lack {need}"):
        load(tmp_path, TEXT, dont_use=dropped)


def test_cells_that_may_not_be_used_are_left_out(tmp_path):
    marked = TEXT.replace("cell (ICG) {", "cell (ICG) { dont_use : true;")
    names = [cell.name for cell in load(tmp_path, marked, dont_use=["*OR2"]).cells]
    assert names == ["INV", "BUF", "NAND2", "AOI21", "DFF"]
    with pytest.raises(InputError, match="no cell is named NAND3"):
        load(tmp_path, TEXT, dont_use=["NAND3"])


def test_files_of_two_corners_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"2 V and tiny for 1\.8 V"):
        load(tmp_path, TEXT, TEXT.replace("nom_voltage : 2", "nom_voltage : 1.8"))
    with pytest.raises(InputError, match="INV is defined twice"):
        load(tmp_path, TEXT, TEXT.replace('"0.023, ', '"0.024, ', 1))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*none\.lib"):
        load_library(tmp_path / "none.lib")
