"""Block scales: MX's codes against gfloat's, and multipliers against whole rows."""

from dataclasses import replace

import gfloat
import numpy as np
import pytest
import torch
from gfloat.formats import format_info_mxint8

from hwsim import Numerics
from hwsim.backends.reference.executor import trace
from hwsim.design.blocks import Blocks
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.models import network as n
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.gptq import error_feedback, round_with_compensation
from hwsim.quantization.plan import WeightCodes
from hwsim.quantization.recipes import for_model
from hwsim.quantization.weight_scales import block_scales, row_steps
from hwsim.quantization.weights import nearest_codes
from tests.tiny_models import tiny_calibration, tiny_checkpoint, tiny_example, tiny_model

MX = Blocks(32, "exponent")


def mxint(bits, **settings):
    return Numerics(weight_bits=bits, activation_bits=bits, microscaling=True, **settings)


def runs(row):
    return np.split(np.asarray(row, float), range(32, len(row), 32))


def by_gfloat(block, bits):
    """The values that a block of the standard's stands for. Narrow elements extend its rule."""
    element = replace(format_info_mxint8.etype, k=bits, precision=bits)
    layout = replace(format_info_mxint8, etype=element)
    return gfloat.quantize_block(layout, block, gfloat.compute_scale_amax)


def uneven(rows, columns, block=32):
    """A matrix whose blocks differ in size by up to eight times."""
    generator = torch.Generator().manual_seed(0)
    sizes = 8 ** torch.rand(rows, columns, generator=generator)
    by_column = sizes.repeat_interleave(block, 1)[:, :columns]
    return torch.randn(rows, columns, generator=generator) * by_column


def rounded(matrix, bits, blocks):
    costs, code_format = torch.ones(matrix.shape[1]), Format(bits)
    steps = row_steps(matrix, torch.ones(1), costs, code_format, blocks)
    grid = WeightCodes(matrix, code_format, steps, torch.ones(1))
    scales = block_scales(matrix, grid, costs, blocks) if blocks else None
    return nearest_codes(matrix, replace(grid, blocks=blocks, block_scales=scales))


@pytest.mark.parametrize("bits", [8, 6, 4])
def test_mx_weights_are_gfloats(bits):
    matrix = uneven(6, 75).bfloat16().float()  # Short mantissas give many ties.
    matrix[0, :32] = 0
    matrix[1, :32] = torch.linspace(-7.999, 7.999, 32)  # These reach both end codes.
    matrix[2, 32:64] = torch.linspace(-4, 1, 32)  # This peak is a power of two.
    weights = rounded(matrix, bits, MX)
    wanted = [np.concatenate([by_gfloat(block, bits) for block in runs(row)]) for row in matrix]
    np.testing.assert_array_equal(weights.real(), wanted)
    assert weights.codes[1, [0, 31]].tolist() == [Format(bits).lowest, Format(bits).highest]


def test_a_block_below_the_window_takes_the_windows_finest_step():
    matrix = torch.cat([torch.full((1, 32), 1.5 * 2.0**-drop) for drop in (0, 7, 9)], 1)
    weights = rounded(matrix, 8, MX)
    assert weights.block_scales.tolist() == [[7, 0, 0]]
    assert weights.codes[0, ::32].tolist() == [96, 96, 24]


def test_a_models_exponents_are_the_standards_for_the_equalized_weights():
    model = tiny_model("gpt2")
    examples = calibration_examples(model, tiny_calibration())
    plan = calibrate(model, for_model(mxint(6), model), examples)
    for node in plan.network.of_kind(n.Linear):
        weights = plan.weights[node.name]
        equalized = node.weight * weights.input_step
        scales = [[gfloat.compute_scale_amax(0, block) for block in runs(row)] for row in equalized]
        # An element has one bit before the binary point, and here four after it.
        np.testing.assert_array_equal(
            weights.step[:, None] * weights.block_scales.exp2() * 16, scales
        )
    positions = plan.network.node("decoder.position", n.Gather).table[:8]
    wanted = [by_gfloat(*runs(row), 6) for row in positions]
    np.testing.assert_array_equal(plan.weights["decoder.position"].real(slice(8)), wanted)


@pytest.mark.parametrize("bits", [8, 6, 4])
def test_mx_activations_are_gfloats_above_the_floor(bits):
    graph = tiny_checkpoint("gpt2", mxint(bits, rounding="half_even")).graph
    tensors, compared, total = trace(graph, tiny_example("gpt2")[0][:4]), 0, 0
    for op in (op for op in graph.ops.values() if isinstance(op, g.BlockRange)):
        for wide, narrow in zip(
            tensors[op.inputs[0]].centred, tensors[op.name].centred, strict=True
        ):
            for given, made in zip(runs(wide), runs(narrow), strict=True):
                above = np.abs(given).max() >= 2 ** (bits - 2)
                np.testing.assert_array_equal(made, by_gfloat(given, bits) if above else given)
                compared, total = compared + above, total + 1
    assert compared > 0.9 * total


@pytest.mark.parametrize(("bits", "size"), [(2, 16), (4, 16), (4, 32), (8, 32), (12, 4)])
def test_multipliers_beat_whole_rows(bits, size):
    matrix = uneven(40, 200, size)
    matrix[0], matrix[1, :size] = 0, 0
    weights = rounded(matrix, bits, Blocks(size, "multiplier"))
    assert weights.block_scales.shape == (40, -(-200 // size))
    assert (weights.block_scales.min(), weights.block_scales.max()) == (1, 16)
    assert not weights.real()[matrix == 0].any()
    by_row = rounded(matrix, bits, None)
    assert (weights.real() - matrix).norm() < 0.8 * (by_row.real() - matrix).norm()


def test_compensation_works_under_block_scales():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(500, 8, generator=generator) @ torch.randn(8, 70, generator=generator)
    matrix = uneven(30, 70, 16)
    nearest = rounded(matrix, 4, Blocks(16, "multiplier"))
    feedback = error_feedback(x.T.cov(), torch.zeros(1), nearest.input_step, 0.05)
    codes = round_with_compensation(matrix, nearest, feedback)
    errors = [(x @ (w.real() - matrix).T).norm() for w in (replace(nearest, codes=codes), nearest)]
    assert errors[0] < 0.6 * errors[1]


def test_a_tied_table_is_stored_once_and_a_very_wide_matrix_keeps_whole_rows():
    widths = {"*.self.q": "14", "*.self.k": "6"}
    numerics = Numerics(weight_bits=4, weight_block=16, widths=widths)
    ops = tiny_checkpoint("gpt2", numerics).graph.ops
    assert ops["decoder.embed"].block_scales is ops[g.LOGITS].block_scales
    names = ("decoder.0.self.q", "decoder.0.self.k", "decoder.0.ffn.out", "decoder.position")
    shapes = [ops[name].matrix.blocks and ops[name].block_scales.shape for name in names]
    assert shapes == [None, (24, 2), (24, 3), (96, 2)]


def test_blocks_with_narrow_activations_turn_on_the_stages_that_they_need():
    def stages(**settings):
        numerics = for_model(Numerics(weight_bits=4, **settings), tiny_model("t5"))
        return bool(numerics.token_ranges), bool(numerics.runtime_rotation)

    assert stages(activation_bits=4, weight_block=16) == (True, True)
    assert stages(activation_bits=4, weight_block=16, runtime_rotation=False) == (True, False)
    assert stages(activation_bits=4) == stages(weight_block=16) == (False, False)
