"""On machines that are built to be limited by one thing, that is named and its cure works."""

from functools import cache

import pytest
import transformers

import hwsim
from hwsim import Design
from hwsim.cost.bottleneck import find_bottleneck
from hwsim.cost.counting.workload import schedule
from hwsim.tasks.task import Decoded
from tests.tiny_models import SENTENCES, tiny_checkpoint


@pytest.fixture(scope="module")
def cost(tmp_path_factory):
    """For a model of one layer, which is quick to compile."""
    folder = tmp_path_factory.mktemp("config")
    sizes = {"d_model": 256, "d_ff": 1024, "num_heads": 4, "num_layers": 1, "vocab_size": 4096}
    transformers.T5Config(**sizes).save_pretrained(folder)

    @cache
    def cost(settings, source_tokens, output_tokens, batch):
        design = Design().with_settings(dict(each.split("=") for each in settings.split()))
        lengths = {"source_tokens": source_tokens, "output_tokens": output_tokens}
        return hwsim.estimate_config(folder, design, **lengths, batch=batch)

    return cost


@pytest.mark.parametrize(
    ("limit", "setting", "machine", "work"),
    [
        ("bus", "bus_bits", "bus_bits=64", (8, 16, 1)),
        ("dram", "dram_channels", "dram=ddr3l dram_channels=1", (8, 16, 1)),
        ("multipliers", "array", "array=4x4", (16, 8, 8)),
        ("lanes", "lanes", "array=64x64 lanes=1 sram_kib=1024 bus_bits=512", (128, 1, 1)),
        ("sram", "sram_kib", "sram_kib=20", (16, 8, 16)),
        ("fixed", "dram_latency_cycles", "dram_latency_cycles=1000 bus_bits=1024", (4, 8, 1)),
    ],
)
def test_the_limit_is_named_and_its_setting_helps(cost, limit, setting, machine, work):
    before = cost(machine, *work)
    found = before.bottleneck
    assert (found.limit, found.setting) == (limit, setting)
    assert f"{setting}={found.value} would make it about {found.speedup:.2f}" in found.sentence
    after = cost(f"{machine} {setting}={found.value}", *work)
    assert before.cycles / after.cycles == pytest.approx(found.speedup)
    assert found.speedup > 1.3


def test_a_wider_bus_brings_its_channels(cost):
    before = cost("bus_bits=64 dram_channels=1", 8, 16, 1)
    found, after = before.bottleneck, cost("bus_bits=128 dram_channels=2", 8, 16, 1)
    assert (found.setting, found.value) == ("bus_bits", 128)
    assert found.sentence.endswith("That bus needs 2 DRAM channels, not 1.")
    assert before.cycles / after.cycles == pytest.approx(found.speedup)


def test_a_cure_that_lowers_the_clock_is_judged_by_time(cost):
    machine, work = "array=32x32 clock_mhz=10000 sram_kib=2048", (4, 64, 1)
    before, after = cost(machine, *work), cost(f"{machine} sram_kib=4096", *work)
    assert (before.bottleneck.setting, before.bottleneck.value) == ("sram_kib", 4096)
    assert after.chip.clock_mhz < before.chip.clock_mhz
    speedup = after.figures().tokens_per_second / before.figures().tokens_per_second
    assert before.bottleneck.speedup == pytest.approx(speedup, rel=1e-4)


def test_a_bus_that_cannot_grow_is_shared_by_a_larger_batch(cost):
    machine = "array=32x32 bus_bits=1024 dram_latency_cycles=1"
    before, after = (cost(machine, 4, 32, batch) for batch in (1, 2))
    found = before.bottleneck
    assert (found.limit, found.setting, found.value) == ("bus", "batch", 2)
    assert 2 * before.cycles / after.cycles == pytest.approx(found.speedup)
    assert found.speedup > 1.5


def test_no_setting_is_named_where_none_helps(cost):
    before = cost("array=4x4", 16, 8, 4)

    def cycles_of(_, workload):
        return 1000 * workload.tokens

    design = before.source.design
    found = find_bottleneck(design, before.workload, before.total, {}, cycles_of, cycles_of)
    assert (found.limit, found.setting, found.speedup) == ("multipliers", None, None)
    assert "no one setting" in found.sentence


def test_more_sram_is_not_compiled_for_where_the_roofline_rules_it_out(cost):
    before, counted = cost("array=32x32 bus_bits=32", 4, 32, 1), []

    def cycles_of(design, workload):
        counted.append(design.machine.sram_kib)
        return 1000 * workload.tokens * 32 // design.machine.bus_bits

    def found(ideal):
        design, work = before.source.design, before.workload
        return find_bottleneck(
            design, work, before.total, {}, cycles_of, lambda *_: ideal * work.tokens
        )

    assert found(ideal=990).setting == "bus_bits" and len(set(counted)) == 1
    assert found(ideal=500).setting == "bus_bits" and len(set(counted)) == 2


def test_a_typical_batch_foretells_a_whole_text_with_beams():
    checkpoint, design = tiny_checkpoint("t5"), Design().with_settings({"array": "2x2"})
    before = hwsim.estimate(checkpoint, SENTENCES[:5], design.machine, beam=2, batch=2)
    found = before.bottleneck
    cured = design.with_settings({found.setting: found.value}).machine
    after = hwsim.estimate(checkpoint, SENTENCES[:5], cured, beam=2, batch=2)
    assert before.cycles / after.cycles == pytest.approx(found.speedup, rel=0.05)
    assert before.float32.bottleneck is None


def test_the_typical_batch_is_a_full_one_of_middling_length():
    lengths = [9, 9, 1, 1, 5, 4, 2]
    sentences = [Decoded.from_lengths(n, n) for n in lengths]
    assert schedule(sentences, 2).typical_batch().sentences == sentences[4:6]
    assert schedule(sentences, 8).typical_batch().sentences == sentences
