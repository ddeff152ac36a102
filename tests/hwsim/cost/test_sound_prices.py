"""Questions that an architect asks of a model of t5-small's shape, under default settings."""

import json
from functools import cache

import pytest
import tomli_w

import hwsim
from hwsim.circuit.sizing import array_config
from hwsim.cost.counting.memories import main_memories
from hwsim.cost.pricing import memories
from hwsim.explore import study
from tests.hwsim.explore.sweeps import SOURCES, bilingual_folder
from tests.tiny_models import tiny_calibration

T5_SMALL = {
    "model_type": "t5",
    "vocab_size": 32128,
    "d_model": 512,
    "d_kv": 64,
    "d_ff": 2048,
    "num_layers": 6,
    "num_heads": 8,
}
LARGE = {"batch": 64, "sram_kib": 4096, "bus_bits": 1024}


@pytest.fixture(scope="module")
def estimate(tmp_path_factory):
    """For 8 bits, 30 source tokens and 30 output tokens."""
    folder = tmp_path_factory.mktemp("t5-small")
    (folder / "config.json").write_text(json.dumps(T5_SMALL))

    @cache
    def cached(batch, technology, **settings):
        design = hwsim.Design().with_settings({"bits": 8, **settings})
        lengths = {"source_tokens": 30, "output_tokens": 30}
        return hwsim.estimate_config(folder, design, **lengths, batch=batch, technology=technology)

    return lambda batch=1, technology=None, **settings: cached(batch, technology, **settings)


def background_pj_per_bit(costs):
    kinds = costs.dram_pj_per_token_by_kind
    return (kinds["refresh"] + kinds["standby"]) * costs.tokens / (8 * costs.dram_bytes)


def test_a_wide_bus_pays_for_its_channels(estimate):
    narrow, wide = estimate().figures(), estimate(bus_bits=1024).figures()
    assert (narrow.dram_channels, wide.dram_channels) == (2, 11)
    assert wide.dram_interface_mm2 == pytest.approx(11 / 2 * narrow.dram_interface_mm2)
    standby_w = wide.dram_pj_per_token_by_kind["standby"] * wide.tokens_per_second / 1e12
    assert standby_w == pytest.approx(11 * 0.037)
    assert 8 < wide.dram_gb_per_second < 64
    assert wide.power_w > 5 * narrow.power_w


def test_idle_multipliers_cost_energy(estimate):
    used, idle = (estimate(**LARGE, array=array).figures() for array in ("32x32", "128x128"))
    assert idle.mac_utilisation < used.mac_utilisation / 3
    assert idle.onchip_tops_per_watt < used.onchip_tops_per_watt
    assert idle.idle_energy_pj_per_token > used.idle_energy_pj_per_token
    assert idle.mac_energy_pj_per_token > 1.2 * used.mac_energy_pj_per_token

    # At batch 1 both wait for the bus, and the larger array only adds to what leaks meanwhile.
    small, large = (estimate(array=each, sram_kib=1024).figures() for each in ("32x32", "128x128"))
    assert large.tokens_per_second < 1.1 * small.tokens_per_second
    assert large.onchip_tops_per_watt < small.onchip_tops_per_watt / 3
    assert large.tops_per_watt < 0.9 * small.tops_per_watt


@pytest.mark.parametrize("array", ["32x32", "128x128"])
def test_float32_is_no_faster_than_int8_on_the_same_terms(estimate, array):
    cost = estimate(**LARGE, array=array)
    int8, float32 = cost.figures(), cost.float32.figures()
    assert (float32.clock_mhz, float32.dram_channels) == (int8.clock_mhz, int8.dram_channels)
    assert 1 <= int8.roofline_tokens_per_second / float32.roofline_tokens_per_second <= 4.1
    assert int8.tokens_per_second < int8.roofline_tokens_per_second
    assert int8.roofline_energy_pj_per_token < int8.energy_pj_per_token
    assert float32.roofline_energy_pj_per_token == pytest.approx(float32.energy_pj_per_token)


def test_a_clock_of_10_ghz_is_lowered_and_the_default_is_reached(estimate):
    usual, fast = estimate(), estimate(clock_mhz=10000).figures()
    assert 500 < fast.clock_mhz < 1000
    assert fast.tokens_per_second < 2 * usual.figures().tokens_per_second
    assert fast.dram_channels == 2
    [note] = fast.notes
    assert note.startswith(f"The clock is lowered from 10,000 to {fast.clock_mhz:g} MHz")
    assert (usual.figures().clock_mhz, usual.figures().notes) == (500, [])
    assert memories.access_ns(usual.chip.config, usual.chip.technology.sram) < 2


def test_one_table_of_srams_gives_both_energy_and_area(estimate, tmp_path):
    content = estimate().chip.technology.to_dict()
    for name in ("read_pj", "write_pj", "leakage_mw", "area_um2"):
        content["sram"][name] = [[2 * each for each in row] for row in content["sram"][name]]
    (tmp_path / "doubled.toml").write_text(tomli_w.dumps(content), encoding="utf-8")
    usual, doubled = estimate().figures(), estimate(technology=tmp_path / "doubled.toml").figures()
    # The wires and multiplexers that join the macros do not double.
    assert doubled.sram_area_mm2 == pytest.approx(2 * usual.sram_area_mm2, rel=0.01)
    assert 1.7 < doubled.sram_energy_pj_per_token / usual.sram_energy_pj_per_token < 2


@pytest.mark.parametrize("technology", [None, "asap7"])
def test_an_sram_that_holds_the_model_saves_energy_in_each_technology(estimate, technology):
    small, large = (
        estimate(technology=technology, array="32x32", sram_kib=kib) for kib in (1024, 65536)
    )
    assert large.energy_pj < 0.6 * small.energy_pj
    assert large.chip.sram_area_mm2 > 40 * small.chip.sram_area_mm2
    # Only the weight SRAM pays for being so large.
    table, sizes = large.chip.technology.sram, main_memories(large.chip.config)
    pj_per_bit = {n: table.memory(m.words, m.bits).read_pj / m.bits for n, m in sizes.items()}
    assert pj_per_bit.pop("weight_sram") > 3 * max(pj_per_bit.values())


def test_dram_is_no_constant_so_the_saving_is_not_the_compression(estimate):
    slow = estimate(clock_mhz=72).figures()
    # One channel's 42.6 mW of refresh and standby, over a bus that carries 1.15 GB/s at most.
    assert background_pj_per_bit(slow) == pytest.approx(4.6, rel=0.1)
    assert background_pj_per_bit(estimate().figures()) < 1.5
    assert estimate(dram="ddr3l").energy.dram_pj > 1.3 * estimate().energy.dram_pj

    batched = estimate(**LARGE, array="128x128")
    int8, float32 = batched.figures(), batched.float32.figures()
    saving = float32.roofline_energy_pj_per_token / int8.roofline_energy_pj_per_token
    assert saving > 1.3 * float32.weight_bytes / int8.weight_bytes


def test_the_accumulator_is_that_of_the_generated_array(estimate, tmp_path, monkeypatch):
    usual, wider = estimate(), estimate(max_dot_length=16384)
    assert [cost.chip.config.array.accumulator_bits for cost in (usual, wider)] == [29, 31]
    assert wider.energy.mac_pj > usual.energy.mac_pj

    monkeypatch.setattr(study, "render", lambda results, root: None)
    text = tmp_path / "text"
    text.write_text(SOURCES[0], encoding="utf-8")
    data = {"source": text, "references": text, "calibration": tiny_calibration()}
    design = hwsim.Design().with_settings({"array": "2x2"})
    results = hwsim.sweep(bilingual_folder(), design=design, bits=8, **data, out=tmp_path / "out")
    [point] = results["points"]
    assert point["accumulator_bits"] == array_config(design).accumulator_bits == 29
