from dataclasses import replace

import numpy as np
import pytest

from hwsim.circuit.sizing import array_config
from hwsim.design import Design
from hwsim.errors import InputError
from tests.tiny_models import tiny_checkpoint


def config(checkpoint=None, **settings):
    return array_config(Design().with_settings(settings), checkpoint and checkpoint.graph)


@pytest.mark.parametrize(("bits", "lanes"), [(2, 64), ("w4a8", 32), (6, 32), (8, 16), (16, 8)])
def test_weights_enter_as_fast_as_the_bus_brings_them(bits, lanes):
    assert config(bits=bits).weight_lanes == lanes


def test_the_accumulator_holds_the_longest_sum_and_no_more():
    # 4096 * 255 * 255 needs 28 bits and a sign, and 4096 * 255 * -128 one bit fewer.
    assert config().accumulator_bits == 29
    assert config(zero_points=False).accumulator_bits == 28
    assert config(accumulator_bits=16).accumulator_bits == 16


def test_scales_and_passes_widen_the_accumulator_but_not_the_multipliers():
    # 4096 * 255 * -8 * 16, then 4096 * (-128 * 128)^2, and 16384 * 32767 * 255.
    blocks, mx = config(bits="w4a8", kv_bits=4, weight_block=32), config(bits="mxint8")
    passes = config(probability_passes=2, max_dot_length=16384)
    widths = [(c.activation_bits, c.weight_bits, c.accumulator_bits) for c in (blocks, mx, passes)]
    assert widths == [(8, 4, 28), (8, 8, 42), (8, 8, 38)]
    assert (config().blocks, config().passes, config(bits=13, weight_block=32).blocks) == (
        None,
    ) * 3


def test_a_checkpoint_widens_the_bias():
    checkpoint = tiny_checkpoint("marian")
    bias = np.array([-(2**44) - 1])
    graph = checkpoint.graph.mapped(
        lambda op: replace(op, bias=bias) if op.name == "logits" else op
    )
    wide = replace(checkpoint, graph=graph)
    assert config(checkpoint) == config()
    assert config(wide).requantizer.bias_bits == 46


def test_a_dot_product_too_long_for_the_machine_is_refused():
    with pytest.raises(InputError, match="max_dot_length=96"):
        config(tiny_checkpoint("marian"), max_dot_length=64)
