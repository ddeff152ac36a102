"""A graph small enough to cost by hand: 32 channels, 64 tokens, and one cross-attention."""

from collections import Counter

import numpy as np
import pytest

from hwsim.cost.counting import roofline
from hwsim.cost.counting.activity import CyclesAndTraffic
from hwsim.cost.counting.operations import count_work
from hwsim.cost.counting.tensor_sizes import Layout, float32_layout, footprint_of
from hwsim.cost.counting.workload import schedule
from hwsim.design import Machine, Numerics
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.ir.ops.counts import Arithmetic
from hwsim.tasks.task import Decoded

SMALL_SRAM = Machine(sram_kib=1)
# A source of three tokens, and a translation of one.
ONE_TOKEN = schedule([Decoded.from_lengths(3, 1)], batch=1)


def small_layout(bits=8, probability_bits=8, **numerics):
    def one():
        return np.ones(1, np.int64)

    def linear(name, source, weight, out):
        return g.Linear(name, (source,), out, one(), one(), one(), weight, codes, 20)

    def gather(name):
        return g.Gather(name, (g.TOKENS,), codes, table, codes, one(), one())

    codes, table = Format(bits), np.ones((64, 32), np.int8)
    exponentials, unsigned = np.ones(4, np.int64), Format(probability_bits, signed=False)
    encode = (
        gather("source"),
        *(linear(name, "source", np.ones((32, 32), np.int8), codes) for name in "kv"),
    )
    decode_step = (
        gather("token"),
        g.Scores("scores", ("token", "k"), Format(16), 2, 20, one(), one(), cross=True),
        g.Softmax("softmax", ("scores",), unsigned, exponentials, None, False, 2, 8, 18, 12),
        g.Context("context", ("softmax", "v"), codes, 2, 20, one(), one(), cross=True),
        linear(g.LOGITS, "context", table, Format(32)),
    )
    entry_points = {
        g.ENCODE: g.EntryPoint(encode, "source", one_sequence=True),
        g.DECODE_STEP: g.EntryPoint(decode_step, g.LOGITS, one_sequence=False),
    }
    return Layout(g.Graph(entry_points, "half_up", 8), Numerics(**numerics))


def decoder_work(layout, workload=ONE_TOKEN):
    return count_work(
        layout, layout.graph.entry_points[g.DECODE_STEP].ops, workload.steps[g.DECODE_STEP]
    )


@pytest.mark.parametrize(("bits", "matrix_bytes"), [(8, 4096), (6, 3072), (5, 2560), (2, 1024)])
def test_the_size_is_that_of_the_packed_arrays(bits, matrix_bytes):
    footprint = footprint_of(small_layout(bits), ONE_TOKEN)
    # The tied table counts once: 64 * 32 + 2 * 32 * 32 weights.
    assert footprint.matrix_bytes == matrix_bytes
    # Seven multipliers of 2 bytes and shifts of 1, three 20-bit biases, and four 16-bit entries.
    assert footprint.scale_bytes == 7 * 3 + 3 * 3 + 8
    assert footprint.kv_cache_bytes == 2 * 3 * 32 * bits // 8
    assert footprint.mean_weight_bits == bits


def test_power_of_two_scales_store_no_multiplier():
    assert footprint_of(small_layout(multiplier_bits=1), ONE_TOKEN).scale_bytes == 7 + 3 * 3 + 8


def test_peak_activations_are_those_alive_together():
    # The encoder's 3 * 32 embedded values outweigh the decoder's token and its scores, 32 + 12.
    assert footprint_of(small_layout(), ONE_TOKEN).peak_activation_bytes == 96


def test_one_token_decoding_by_hand():
    layout = small_layout()
    assert decoder_work(layout).macs == 3 * 32 + 3 * 32 + 64 * 32 == 2240
    constants = 2048 + 6 + 3 + 3 + 8 + 3
    # The query and keys; the scores; the probabilities and values; the logits' input four times.
    operands = (32 + 96) + 12 + (6 + 96) + 4 * 32
    streamed = constants + 192 - 1024
    assert roofline.timing(layout, ONE_TOKEN, SMALL_SRAM).totals[g.DECODE_STEP] == CyclesAndTraffic(
        cycles=130,
        sram_read_bits=Counter(weight_sram=8 * (constants - streamed), operands=8 * operands),
        sram_write_bits=Counter(
            weight_sram=8 * (constants - streamed), vectors=8 * (32 + 12 + 6 + 32)
        ),
        dram_bytes=constants,
        array_weights=96 + 96 + 2048,
        array_results=6 + 32 + 64,
        busy_cycles=Counter(array=130),
    )
    # 2,071 bytes of constants and 192 of cache, less 1,024 of SRAM, at 16 bytes a cycle.
    steps = layout.graph.entry_points[g.DECODE_STEP].ops, ONE_TOKEN.steps[g.DECODE_STEP]
    assert roofline.roofline_cycles(layout, *steps, SMALL_SRAM) == 78


def test_the_encoder_is_counted_apart():
    layout = small_layout()
    assert (
        count_work(layout, layout.graph.entry_points[g.ENCODE].ops, ONE_TOKEN.steps[g.ENCODE]).macs
        == 3 * 2 * 32 * 32
    )
    encoder = roofline.timing(layout, ONE_TOKEN, SMALL_SRAM).totals[g.ENCODE]
    # Two matrices with their scales and three rows of the table come in.
    assert encoder.dram_bytes == 2 * (1024 + 6) + (96 + 3) == 2159
    assert encoder.cycles == 135


@pytest.mark.parametrize(("rows", "columns", "cycles"), [(16, 16, 9), (3, 5, 150), (1, 1, 2240)])
def test_only_the_multipliers_bound_a_model_that_is_on_the_chip(rows, columns, cycles):
    machine = Machine(rows=rows, columns=columns, sram_kib=1024)
    one, two = (
        roofline.timing(small_layout(), schedule([Decoded.from_lengths(3, n)], 1), machine).totals[
            g.DECODE_STEP
        ]
        for n in (1, 2)
    )
    assert two.dram_bytes == one.dram_bytes
    assert two.cycles - one.cycles == cycles


def test_the_roofline_has_the_bandwidth_that_the_dram_sustains():
    layout, machine = small_layout(), Machine(sram_kib=1, dram_channels=1)
    steps = layout.graph.entry_points[g.DECODE_STEP].ops, ONE_TOKEN.steps[g.DECODE_STEP]
    # 1,239 bytes, of which one channel's 5.9 GB/s bring 11.8 per cycle.
    assert roofline.roofline_cycles(layout, *steps, machine) == 106


def test_traffic_never_rises_with_sram_and_reaches_each_constant_once():
    layout, workload = small_layout(), schedule([Decoded.from_lengths(40, 9)] * 6, batch=2)
    timings = [roofline.timing(layout, workload, Machine(sram_kib=kib)) for kib in range(1, 17)]
    traffic = [
        timing.totals[g.ENCODE].dram_bytes + timing.totals[g.DECODE_STEP].dram_bytes
        for timing in timings
    ]
    assert traffic == sorted(traffic, reverse=True)
    assert traffic[0] > 5 * traffic[-1]
    assert traffic[-1] == (2 * (1024 + 6) + 2048 + 3) + 2071


def test_a_batch_shares_the_weights_and_not_the_arithmetic():
    layout, sentences = small_layout(), [Decoded.from_lengths(3, 5)] * 4
    alone, together = (schedule(sentences, batch) for batch in (1, 4))
    assert decoder_work(layout, alone) == decoder_work(layout, together)
    # Every step but the first loads its constants and cache, less the SRAM's 1,024 bytes.
    assert (
        roofline.timing(layout, alone, SMALL_SRAM).totals[g.DECODE_STEP].dram_bytes
        == 2071 + 19 * 1239
    )
    assert (
        roofline.timing(layout, together, SMALL_SRAM).totals[g.DECODE_STEP].dram_bytes
        == 2071 + 4 * 1815
    )


def test_steps_follow_the_beams_and_lengths_that_were_decoded():
    blank = Decoded(0, 0, [])
    workload = schedule([Decoded(5, 3, [1, 2, 2]), blank, Decoded(3, 1, [1, 2])], batch=2)
    assert (len(workload.sentences), workload.tokens) == (2, 4)
    assert workload.steps[g.ENCODE].self_pairs.tolist() == [25 + 9]
    assert workload.steps[g.DECODE_STEP].rows.tolist() == [2, 4, 2]
    assert workload.steps[g.DECODE_STEP].self_keys.tolist() == [2, 8, 6]
    assert workload.steps[g.DECODE_STEP].cross_keys.tolist() == [8, 8, 5]
    assert workload.steps[g.DECODE_STEP].cross_pairs.tolist() == [8, 16, 10]
    with pytest.raises(InputError, match="no text"):
        schedule([blank], batch=1)


def test_wider_probabilities_are_paid_for_in_the_array():
    narrow, wide = (decoder_work(small_layout(4, bits)).array for bits in (4, 8))
    assert narrow == Arithmetic(partial_products=2240 * 4 * 4)
    assert wide.partial_products - narrow.partial_products == 3 * 32 * (8 - 4) * 4


def test_the_arithmetic_outside_the_array_by_hand():
    # Each requantized value is a multiplication by the 16-bit scale and a rounding addition.
    products = 32 * 8 * 16 + 6 * 20 * 16 + 32 * (20 * 12 + 32 * 16) + 64 * 20 * 16
    adders = 32 * 24 + 6 * 36 + 32 * 48 + 64 * (20 + 36 + 32)
    softmax_adders = 6 * (16 + 16 + 16 + 18) + 2 * 12 * 18
    assert decoder_work(small_layout()).logic == Arithmetic(products, adders + softmax_adders)


def test_float32_by_hand():
    layout = float32_layout(small_layout().graph)
    assert footprint_of(layout, ONE_TOKEN).weight_bytes == 4 * 4096
    assert decoder_work(layout).array == Arithmetic(float_multiplies=2240, float_adds=2240)


def test_a_prompt_is_one_causal_run_and_each_further_token_a_step():
    prompts = [Decoded.from_lengths(4, 3), Decoded.from_lengths(2, 2)]
    prefill, decoding = schedule(prompts, 2, "language_model").steps.values()
    assert (prefill.rows.tolist(), prefill.output_rows.tolist()) == ([6], [2])
    assert prefill.self_pairs.tolist() == [10 + 3]
    assert (decoding.rows.tolist(), decoding.self_keys.tolist()) == ([2, 1], [5 + 3, 6])
    assert list(schedule([Decoded.from_lengths(4, 1)], 1, "language_model").steps) == ["prefill"]
