"""SRAM macros' Liberty files, in the manners of several compilers."""

import pytest

from hwsim.cost.technologies.sram import cacti_table
from hwsim.errors import InputError
from hwsim.synthesis.asic import srams_for
from hwsim.synthesis.library import load_library
from tests.tiny_library import liberty

NS_AND_PF = 'time_unit : "1ns"; capacitive_load_unit (1, pf); leakage_power_unit : "1uW";'
FIGURES = {"read_pj": 30, "write_pj": 40, "leakage_mw": 0.002, "area_um2": 150_000, "access_ns": 3}


def scalar(key, value):
    return f'{key} (scalar) {{ values ("{value}"); }}'


def clock(name, states, more=""):
    """Each state's energy is shared among two rails and two edges."""
    groups = "".join(
        f'internal_power () {{ related_pg_pin : {rail}; when : "{when}"; '
        f"{scalar('rise_power', energy * 0.4)} {scalar('fall_power', energy * 0.1)} }}\n"
        for when, energy in states.items()
        for rail in ("VDD", "VDDA")
    )
    return f"pin ({name}) {{ direction : input; clock : true; {more}\n{groups}}}\n"


def reads(port, delay=3, edge="rising_edge"):
    return (
        f"bus (Q{port}) {{ direction : output; memory_read () {{ address : A{port}; }}\n"
        f'pin (Q{port}[31:0]) {{ timing () {{ related_pin : "CK{port}"; timing_type : {edge};\n'
        f"{scalar('cell_rise', delay / 2)} {scalar('cell_fall', delay)} }} }} }}\n"
    )


def writes(port, when=""):
    return (
        f"bus (D{port}) {{ direction : input;\n"
        f"memory_write () {{ address : A{port}; clocked_on : CK{port}; }}\n"
        f'timing () {{ related_pin : "CK{port}"; timing_type : setup_rising; when : "{when}"; }} }}'
    )


def macro(ports, units=NS_AND_PF, head="area : 150000; cell_leakage_power : 2;", volts=2):
    return (
        f"library (rams) {{ {units} nom_voltage : {volts};\ncell (ram) {{ {head}\n"
        f"memory () {{ type : ram; address_width : 9; word_width : 32; }}\n{ports}\n}} }}\n"
    )


HIGH_ENABLES = clock("CK0", {"!E": 0.5, "E & W & R": 45, "E & W & !R": 40, "E & !W & R": 30})
HIGH_ENABLES += reads(0) + writes(0, "(W & E)")
LOW_ENABLES = clock("CK0", {"CEN": 0.5, "!CEN WEN": 30, "!CEN !WEN": 40})
LOW_ENABLES += reads(0) + writes(0, "!CEN * !WEN")
SEPARATE = clock("CK0", {"!S": 40, "S": 1}) + writes(0) + clock("CK1", {"": 30}) + reads(1)


def load(folder, *macros, **options):
    """The macros' files come first, where their units and names could be taken for the cells'."""
    paths = [folder / f"{n}.lib" for n in range(len(macros) + 1)]
    for path, text in zip(paths, [*macros, liberty()], strict=True):
        path.write_text(text)
    return load_library(paths, **options)


@pytest.mark.parametrize(
    ("body", "ports"),
    [
        (HIGH_ENABLES, 1),
        (LOW_ENABLES, 1),
        (HIGH_ENABLES + clock("CKT", {"": 99}) + writes("T"), 1),
        (HIGH_ENABLES + HIGH_ENABLES.replace("K0", "K1").replace("A0", "A1"), 2),
        (LOW_ENABLES + clock("CK1", {"": 30}) + reads(1), 2),
        (SEPARATE, 2),
    ],
    ids=["active high", "active low", "test port", "2rw", "1rw1r", "1r1w"],
)
def test_size_ports_and_figures(body, ports, tmp_path):
    [found] = load(tmp_path, macro(body)).macros
    assert found[:4] == ("ram", 512, 32, ports)
    assert found.figures == pytest.approx(FIGURES)


def test_a_macro_has_its_own_units_and_leaves_the_cells_theirs(tmp_path):
    body = clock("CK0", {"": 40_000}) + writes(0) + clock("CK1", {"": 30_000}) + reads(1, 3000)
    units = 'time_unit : "1ps"; capacitive_load_unit (1, ff); leakage_power_unit : "1nW";'
    library = load(tmp_path, macro(body, units, "area : 150000; leakage_power () {value : 2000;}"))
    assert library.macros[0].figures == pytest.approx(FIGURES)
    assert (library.name, library.time_unit_ns, library.load_unit_pf) == ("tiny", 1, 1)


@pytest.mark.parametrize(("period", "access_ns"), [(4, 5), (8, 8)])
def test_a_word_from_the_falling_edge_comes_half_a_period_later(period, access_ns, tmp_path):
    least = f"timing () {{ timing_type : minimum_period; {scalar('rise_constraint', period)} }}"
    body = clock("CK0", {"": 40}, least) + reads(0, 3, "falling_edge") + writes(0)
    assert load(tmp_path, macro(body)).macros[0].figures["access_ns"] == access_ns


def test_the_table_is_fitted_to_the_macros_that_are_given(tmp_path):
    table = srams_for(load(tmp_path, macro(SEPARATE)))
    assert table.memory(512, 32)._asdict() == pytest.approx(FIGURES, rel=1e-3)
    assert "fitted to 1 given macro" in table.source


def test_without_macros_the_table_says_that_it_is_an_estimate(tmp_path):
    assert "estimated by scaling CACTI" in srams_for(load(tmp_path)).source
    assert load(tmp_path, macro(SEPARATE), dont_use=["ra*"]).macros == []


def test_energies_in_the_wrong_unit_are_not_believed(tmp_path, capsys):
    table = srams_for(load(tmp_path, macro(SEPARATE, NS_AND_PF.replace("pf", "ff"))))
    assert "ram has read_pj 0.03, where about" in capsys.readouterr().err
    assert "but for the read energy and write energy, estimated" in table.source
    estimate, found = (each.memory(512, 32) for each in (srams_for(load(tmp_path)), table))
    assert (found.read_pj, found.area_um2) == pytest.approx((estimate.read_pj, 150_000))


def test_an_area_of_nothing_is_estimated(tmp_path):
    table = srams_for(load(tmp_path, macro(SEPARATE, head="area : 0; cell_leakage_power : 2;")))
    assert "but for the area, estimated" in table.source


def test_a_file_that_is_not_used_says_so(tmp_path, capsys):
    library = load(tmp_path, macro(SEPARATE).replace("memory ()", "other ()"))
    assert library.macros == [] and "nothing in rams is used" in capsys.readouterr().err
    assert srams_for(load(tmp_path, macro(SEPARATE)), cacti_table()) == cacti_table()
    assert "macros are not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([macro(SEPARATE, volts=1.2)], "one corner"),
        ([macro(SEPARATE), macro(LOW_ENABLES)], "ram is defined twice"),
        ([macro(SEPARATE).replace("width : 9", "width : 1e9")], "address_width cannot be"),
        ([macro(SEPARATE).replace("word_width", "width")], "word_width is missing"),
        ([macro(SEPARATE).replace("pin (CK1)", "pin (C)")], "CK1 is not one of its pins"),
    ],
)
def test_faults_are_named(texts, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(tmp_path, *texts)
