import pytest
import transformers

import hwsim
from hwsim import Design, InputError, Machine, Numerics
from tests.tiny_models import tiny_checkpoint, tiny_folder


@pytest.fixture(scope="module")
def t5_small_config(tmp_path_factory):
    """transformers' default T5 has the shape of t5-small."""
    folder = tmp_path_factory.mktemp("config")
    transformers.T5Config().save_pretrained(folder)
    return folder


def tiny_estimate(**settings):
    design = Design().with_settings({"clock_mhz": 200, **settings})
    return hwsim.estimate_config(tiny_folder("t5"), design, source_tokens=5, output_tokens=1)


def test_t5_small_from_its_config_by_hand(t5_small_config):
    design = Design(Numerics(weight_bits=6, activation_bits=6, scheme="uniform"))
    cost = hwsim.estimate_config(t5_small_config, design, source_tokens=10, output_tokens=2)
    square, feed_forward, vocabulary = 512 * 512, 2 * 512 * 2048, 32128 * 512
    encoder = 6 * (4 * square + feed_forward) + 6 * 2 * square  # with the cross keys and values
    decoder = 6 * (6 * square + feed_forward) + vocabulary
    a_pair = 6 * 2 * 512  # the MACs for one query and one key, in all layers

    figures = cost.to_dict()
    assert figures["encoder"]["macs"] == 10 * encoder + 10 * 10 * a_pair
    assert figures["decoder"]["macs"] == 2 * decoder + (1 + 2 + 10 + 10) * a_pair
    assert figures["matrix_bytes"] == (encoder + decoder) * 6 // 8
    assert figures["kv_cache_bytes"] == (10 + 2) * a_pair * 6 // 8
    assert figures["float32"]["weight_bytes"] == pytest.approx(4 * 60_506_624, rel=1e-4)
    assert figures["ideal_compression"] == 32 / 6
    assert 5.2 < figures["compression"] < 32 / 6
    assert figures["cycles"] >= figures["roofline_cycles"]
    # The bus brings 128 / 6 weights a cycle to 256 multipliers.
    assert figures["decoder"]["utilisation"] < 0.085


@pytest.mark.parametrize("family", ["t5", "t5-gated", "marian"])
def test_a_config_costs_what_its_checkpoint_does(family):
    checkpoint = tiny_checkpoint(family)
    real = hwsim.estimate(checkpoint, ["Rain fell.", ""])
    [sentence] = real.workload.sentences
    planned = hwsim.estimate_config(
        tiny_folder(family),
        source_tokens=sentence.source_tokens,
        output_tokens=sentence.output_tokens,
    )
    assert real.figures().decoder.macs == planned.figures().decoder.macs
    assert real.footprint.matrix_bytes == planned.footprint.matrix_bytes
    assert real.footprint.kv_cache_bytes == planned.footprint.kv_cache_bytes
    assert real.footprint.scale_bytes == pytest.approx(planned.footprint.scale_bytes, rel=0.1)


def test_options_that_need_hardware_are_costed():
    plain = tiny_estimate(bits=4)
    for setting in ("token_ranges", "runtime_rotation"):
        dearer = tiny_estimate(bits=4, **{setting: True})
        assert dearer.energy.logic_pj > plain.energy.logic_pj
        assert dearer.float32.energy == plain.float32.energy
    assert tiny_estimate(bits=4, probability_bits=8).energy.mac_pj > plain.energy.mac_pj


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"design": Design(machine=Machine(max_dot_length=36))}, "max_dot_length=1024"),
        ({"source_tokens": 0}, "give 1 to 1024"),
        ({"batch": 0}, "batch cannot be 0"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        hwsim.estimate_config(tiny_folder("t5"), **arguments)


def test_a_layer_that_no_machine_takes_is_not_told_to_raise_a_setting(tmp_path):
    transformers.T5Config(d_ff=20000, num_layers=1, vocab_size=97).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="20000 inputs: no machine takes over 16384"):
        hwsim.estimate_config(tmp_path)


def test_utilization_is_useful_macs_over_multipliers_and_cycles():
    found = tiny_estimate(array="8x4").to_dict()
    halves = found["encoder"], found["decoder"]
    assert found["mac_utilisation"] == sum(h["macs"] for h in halves) / (32 * found["cycles"])
    for half in halves:
        assert 0 < half["mac_utilisation"] == half["macs"] / (32 * half["cycles"]) < 1


def test_a_language_model_has_a_power_for_each_phase_and_a_mean():
    cost = hwsim.estimate_config(tiny_folder("gpt2"), source_tokens=9, output_tokens=3)
    found, float32 = cost.figures(), cost.float32.figures()
    seconds = found.cycles / (found.clock_mhz * 1e6)
    assert found.power_w == pytest.approx(found.energy_pj / 1e12 / seconds)
    assert found.dram_gb_per_second == pytest.approx(found.dram_bytes / 1e9 / seconds)
    lower, higher = sorted(phase.power_w for phase in found.phases.values())
    assert lower < found.power_w < higher
    pace = found.roofline_tokens_per_second / found.tokens_per_second
    assert pace == pytest.approx(found.decoder.cycles / found.decoder.roofline_cycles)
    assert float32.decoder.cycles == float32.decoder.roofline_cycles


def test_exposed_cycles_add_up_and_busy_ones_overlap():
    found = tiny_estimate().record()
    for name, parts in found.breakdown.items():
        whole = found.phases[name]
        for division in (parts.units.values(), parts.layers.values()):
            assert sum(part.cycles for part in division) == whole.cycles
            assert sum(part.dram_bytes for part in division) == whole.dram_bytes
        assert all(unit.cycles <= unit.busy_cycles for unit in parts.units.values())
        assert sum(unit.busy_cycles for unit in parts.units.values()) > whole.cycles
