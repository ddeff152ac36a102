"""Banks of macros against calculations by hand, and the tables against published macros."""

import math
import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pytest
import tomli_w

from hwsim.circuit.sizing import accelerator_config
from hwsim.cost.counting.activity import CyclesAndTraffic
from hwsim.cost.counting.gate_counts import ArrayUse
from hwsim.cost.counting.memories import main_memories
from hwsim.cost.pricing import memories
from hwsim.cost.technologies import sram_fit
from hwsim.cost.technologies.loading import load_technology
from hwsim.cost.technologies.sram import Banking, Macro, Scaling, SramEntry, SramTable, cacti_table
from hwsim.cost.technologies.sram_fit import RealMacro, published_processes, sram_table
from hwsim.design import Design

PROCESSES = {process.name: process for process in published_processes()}
TABLES = {
    "45nm": cacti_table(),
    "no macros": sram_table(Scaling(2, 1), [], "given"),
    **{name: sram_table(p.scaling, p.macros, "published") for name, p in PROCESSES.items()},
}
# A bit takes 10 µm², so the largest macro is a square of 0.1 mm.
ROUND = SramTable(
    volts=1,
    source="round numbers",
    words=[50, 100],
    port_bits=[5, 10],
    read_pj=[[1, 2], [2, 4]],
    write_pj=[[2, 4], [4, 8]],
    leakage_mw=[[0.25, 0.5], [0.5, 1]],
    area_um2=[[2500, 5000], [5000, 10000]],
    access_ns=[[1, 1], [2, 2]],
    banking=Banking(wire_pj_per_mm=0.5, wire_ns_per_mm=0.25, mux_ns=0.1, mux_um2=2),
)


def config_of(**settings):
    return accelerator_config(Design().with_settings({k: str(v) for k, v in settings.items()}))


def test_a_memory_that_fits_one_macro_pays_for_no_wires():
    assert ROUND.memory(100, 10) == pytest.approx(Macro(4, 8, 1, 10000, 2))


def test_banks_by_hand():
    # Eight banks of two macros make a square of 0.4 mm, which is 0.3 mm more than one macro.
    wires_pj = (20 + math.log2(800)) * 0.3 * 0.5
    assert ROUND.memory(800, 20) == pytest.approx(
        Macro(
            read_pj=2 * 4 + wires_pj,
            write_pj=2 * 8 + wires_pj,
            leakage_mw=16,
            area_um2=16 * 10000 + 7 * 20 * 2,
            access_ns=2 + 2 * 0.3 * 0.25 + 3 * 0.1,
        )
    )


def test_what_is_left_over_gets_smaller_macros():
    assert ROUND.memory(150, 15).area_um2 == pytest.approx(150 * 15 * 10 + 15 * 2)


@pytest.mark.parametrize("name", TABLES)
def test_no_figure_falls_when_a_memory_grows(name):
    depths = [1, 2, 3, 7, 31, 32, 33, 100, 257, 512, 513, 1024, 1025, 2048, 2049, 5000, 1 << 20]
    widths = [1, 5, 8, 16, 29, 32, 33, 64, 65, 128, 1024]
    figures = np.array([[TABLES[name].memory(words, bits) for bits in widths] for words in depths])
    assert (figures > 0).all()
    assert (figures[1:] >= 0.999 * figures[:-1]).all()
    assert (figures[:, 1:] >= 0.999 * figures[:, :-1]).all()


def test_a_very_small_memory_is_flip_flops():
    # One of OpenRAM's macros spends about 100,000 µm² before it holds a bit.
    assert TABLES["sky130"].memory(16, 32).area_um2 == pytest.approx(16 * 32 * 8 * 3.7536, rel=1e-3)


def test_stated_energies_replace_the_tables_at_every_size():
    table = replace(cacti_table(), read_64_bits=SramEntry([8, 1024], [5, 50], "a data sheet"))
    assert table.memory(1024, 64).read_pj == pytest.approx(5)
    assert table.memory(65536, 128) == pytest.approx(
        cacti_table().memory(65536, 128)._replace(read_pj=100)
    )


@pytest.mark.parametrize("name", ["vectors", "operands", "requant_params", "vector_params"])
def test_a_larger_weight_sram_leaves_the_other_memories_prices_alone(name):
    reads = CyclesAndTraffic(1, Counter({name: 10_000}), Counter(), dram_bytes=0)
    configs = [config_of(sram_kib=kib) for kib in (4096, 65536)]
    small, large = (memories.access_pj(c, cacti_table(), reads, ArrayUse()) for c in configs)
    _, words, bits, _ = main_memories(configs[0])[name]
    assert (
        small == large == pytest.approx(10_000 / bits * cacti_table().memory(words, bits).read_pj)
    )


@pytest.mark.parametrize("macro", PROCESSES["sg13g2"].macros, ids=lambda macro: macro.name)
def test_the_area_of_a_macro_that_is_left_out_of_the_fit(macro):
    assert abs(sram_fit.held_out_error("area_um2", macro, PROCESSES["sg13g2"].macros)) < 0.15


def test_one_macro_is_met_exactly_and_sets_the_largest_size():
    figures = Macro(read_pj=20, write_pj=25, leakage_mw=0.001, area_um2=90_000, access_ns=3)
    table = sram_table(Scaling(2, 1), [RealMacro("one", 512, 39, 2, figures._asdict())], "given")
    assert table.memory(512, 39) == pytest.approx(figures, rel=1e-3)
    assert table.memory(1024, 39).area_um2 == pytest.approx(2 * 90_000, rel=0.01)
    assert table.source.endswith("up to 512 x 39 bits, fitted to 1 given macro")


def test_macros_of_one_port_are_not_taken_for_the_two_that_the_design_needs():
    table = sram_table(Scaling(2, 1), [RealMacro("one", 512, 32, 1, {"area_um2": 4e4})], "given")
    assert table.memory(512, 32).area_um2 == pytest.approx(8e4)
    assert "an estimate for the second" in table.source


@pytest.mark.parametrize("name", ["sky130", "asap7"])
def test_a_shipped_table_is_the_fit_to_the_published_macros(name):
    shipped = load_technology(name).sram
    assert (shipped.source, shipped.banking) == (TABLES[name].source, TABLES[name].banking)
    for figure in Macro._fields:
        assert np.allclose(getattr(shipped, figure), getattr(TABLES[name], figure), 2e-3, 0)


@pytest.mark.parametrize(("node_nm", "lender"), [(5, "asap7"), (40, "45nm"), (180, "sky130")])
def test_a_released_table_keeps_its_figures_and_borrows_its_wires(node_nm, lender, tmp_path):
    released = Path(__file__).parents[2] / "released" / "technology-2.toml"
    content = tomllib.loads(released.read_text(encoding="utf-8"))
    content["logic"]["node_nm"] = node_nm
    (path := tmp_path / "old.toml").write_text(tomli_w.dumps(content), encoding="utf-8")
    technology, stated = load_technology(path), content["sram"]
    largest = technology.sram.memory(stated["words"][-1], stated["port_bits"][-1])
    assert largest == pytest.approx([stated[name][-1][-1] for name in Macro._fields])
    assert technology.sram.banking == TABLES[lender].banking
    assert any(f"banks of SRAM. They come from {lender}" in note for note in technology.borrowed)


def test_sky130_has_the_area_of_openrams_2_kib_macro():
    area_um2 = load_technology("sky130").sram.memory(512, 32).area_um2
    assert area_um2 == pytest.approx(683.1 * 416.54, rel=0.05)


@pytest.mark.parametrize("figure", Macro._fields)
def test_the_estimate_without_macros_is_in_the_middle_of_the_published_processes(figure):
    ratios = [
        [
            m.figures[figure] / sram_fit.estimated_law(figure, p.scaling).at(*m[1:4])
            for m in p.macros
            if figure in m.figures
        ]
        for p in PROCESSES.values()
    ]
    middle = median(math.log(geometric_mean(each)) for each in ratios if each)
    assert middle == pytest.approx(0, abs=0.05)


def test_published_macros_at_another_voltage_give_only_their_areas():
    assert sram_fit.published_macros("sky130_fd_sc_hd__tt", 1.8) == PROCESSES["sky130"].macros
    slow = sram_fit.published_macros("sky130_fd_sc_hd__ss", 1.6)
    assert [list(macro.figures) for macro in slow] == [["area_um2"]] * 3
    assert sram_fit.published_macros("another", 1.8) == []
