import json

import pytest

import hwsim
from hwsim import Design, InputError, Numerics
from hwsim.report import estimates
from tests.tiny_models import SENTENCES, VOCABULARY, tiny_checkpoint, tiny_folder, tiny_model


def planned(family, design=None, **lengths):
    return hwsim.estimate_config(tiny_folder(family), design, **lengths)


def test_a_prompts_macs_and_cache_are_those_of_the_config():
    c = tiny_model("llama").module.config
    width, kv = c.num_attention_heads * c.head_dim, c.num_key_value_heads * c.head_dim
    per_token = c.hidden_size * (2 * width + 2 * kv + 3 * c.intermediate_size)
    layer = 10 * per_token + 2 * width * sum(range(1, 11))
    costs = planned(
        "llama", Design(Numerics(kv_bits=4)), source_tokens=10, output_tokens=3
    ).figures()
    assert costs.prefill.macs == c.num_hidden_layers * layer + c.hidden_size * VOCABULARY
    assert costs.kv_bytes_per_token == c.num_hidden_layers * 2 * kv / 2
    assert costs.kv_cache_bytes == 12 * costs.kv_bytes_per_token


def test_the_first_token_is_timed_apart_from_the_others():
    short, long = (planned("gpt2", source_tokens=n, output_tokens=5) for n in (4, 64))
    assert long.figures().first_token_ms > 3 * short.figures().first_token_ms
    costs = long.figures()
    assert costs.tokens_per_second == pytest.approx(4 * 500e6 / costs.decoder.cycles)
    assert costs.roofline_cycles == costs.prefill.roofline_cycles + costs.decoder.roofline_cycles
    assert "bytes per token" in estimates.as_text(estimates.joined([long.record()]))


@pytest.mark.parametrize(
    ("family", "options", "phases"),
    [
        ("llama", {"max_new_tokens": 4}, ["prefill", "decoder"]),
        ("llama", {"max_new_tokens": 1}, ["prefill"]),
        ("bert", {}, ["encoder", "classifier"]),
    ],
)
def test_a_text_is_costed_by_phase_with_a_timeline(family, options, phases):
    cost = hwsim.estimate(tiny_checkpoint(family), SENTENCES, batch=2, **options)
    record = cost.record()
    assert list(record.phases) == list(record.breakdown) == phases
    assert sum(phase.cycles for phase in record.phases.values()) == record.cycles
    events = json.loads(cost.timeline())["traceEvents"]
    assert len({event["pid"] for event in events}) == len(phases)


def test_blocks_cost_the_bits_of_their_scales():
    rows, blocks = (
        planned("gpt2", Design().with_settings({"bits": "w4a8", "weight_block": block})).figures()
        for block in (None, 4)
    )
    assert blocks.matrix_bytes == rows.matrix_bytes
    assert blocks.bits_per_weight - rows.bits_per_weight >= 4 / 4


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("gpt2", {"source_tokens": 90, "output_tokens": 8}, "n_positions.*at most 96"),
        ("gpt2", {"beam": 2}, "--beam is for a translation model"),
        ("bert", {"output_tokens": 4}, "one label"),
    ],
)
def test_lengths_that_the_task_cannot_have_are_refused(family, options, message):
    with pytest.raises(InputError, match=message):
        planned(family, **options)


def test_an_image_beyond_the_addresses_is_costed_with_a_warning():
    record = estimates.joined([planned("gpt2").record()])
    assert "over 4 GiB" not in estimates.as_text(record)
    large = estimates.joined([record.replace(image_bytes=2**32 + 1)])
    assert "over 4 GiB at w8a8" in estimates.as_text(large)
