from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hwsim import Design, InputError, Learning, Numerics, quantize, translate
from hwsim.explore.divergence import divergence
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.ir.validity import check_graph
from hwsim.models.forward import Forward
from hwsim.quantization.calibration.calibrate import prepare
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.fixed_point import multiplier_and_shift
from hwsim.quantization.gptq import error_feedback, round_with_compensation
from hwsim.quantization.plan import WeightCodes
from hwsim.quantization.recipes import for_model
from hwsim.quantization.shape_only import shape_only_graph
from tests.hwsim.quantization.integer_kl import integer_kl
from tests.tiny_models import (
    FAMILIES,
    SENTENCES,
    tiny_calibration,
    tiny_checkpoint,
    tiny_example,
    tiny_folder,
    tiny_model,
)


def both(bits, **settings):
    return Numerics(weight_bits=bits, activation_bits=bits, **settings)


def kl(family, numerics):
    return divergence(tiny_model(family), tiny_checkpoint(family, numerics), SENTENCES)


@pytest.mark.parametrize("family", ["t5", "marian", "bert"])
@pytest.mark.parametrize("scheme", ["tuned", "uniform"])
def test_every_operand_has_the_stated_width(family, scheme):
    graph = tiny_checkpoint(family, Numerics(weight_bits=5, activation_bits=7, scheme=scheme)).graph
    for op in graph.ops.values():
        if isinstance(op, g.Linear | g.HeadProduct):
            assert {f.bits for f in graph.input_formats(op)} == {7}, op.name
        if isinstance(op, g.Linear | g.Gather):
            assert (op.weight_format if isinstance(op, g.Linear) else op.table_format).bits == 5


def test_uniform_has_one_range_a_tensor():
    checkpoint = tiny_checkpoint(
        "bart", Numerics(weight_bits=5, activation_bits=7, scheme="uniform")
    )
    for op in checkpoint.graph.ops.values():
        assert len(checkpoint.steps[op.name]) == 1, op.name
        assert not isinstance(op, g.Linear) or len(op.multiplier) == len(op.shift) == 1


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2", "llama", "qwen2", "bert", "distilbert"])
def test_rearranging_the_network_changes_no_probability(family):
    model = tiny_model(family)
    examples = calibration_examples(model, tiny_calibration())
    numerics = for_model(Numerics(runtime_rotation=True, token_ranges=True), model)
    network, _ = prepare(model, numerics, examples)
    before, after = (Forward(n).logits(examples[:4]).softmax(-1) for n in (model.network, network))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)


def test_two_more_bits_cut_the_divergence_severalfold():
    divergences = np.array([kl("t5", both(bits)) for bits in (4, 6, 8)])
    assert (divergences[1:] < divergences[:-1] / 4).all()


@pytest.mark.parametrize("family", ["t5-gated", "marian"])
@pytest.mark.parametrize(
    "settings",
    [
        {"multiplier_bits": 1},
        {"multiplier_bits": 1, "scheme": "uniform"},
        {"multiplier_bits": 3},
        {"multiplier_bits": 1, "kv_bits": 16},
        {"token_ranges": True, "runtime_rotation": True},
        {"token_ranges": True, "runtime_rotation": True, "multiplier_bits": 1},
        {"token_ranges": True, "runtime_rotation": True, "scheme": "uniform"},
    ],
    ids=lambda settings: both(12, **settings).name,
)
def test_each_option_is_lowered_faithfully(family, settings):
    assert kl(family, both(12, **settings)) < 1e-3


@pytest.mark.parametrize("family", ["llama", "bert"])
@pytest.mark.parametrize(
    "settings", [{}, {"multiplier_bits": 1}, {"multiplier_bits": 1, "scheme": "uniform"}], ids=str
)
def test_rotary_positions_groups_segments_and_tanh_are_lowered_faithfully(family, settings):
    model, checkpoint = tiny_model(family), tiny_checkpoint(family, both(12, **settings))
    examples = calibration_examples(model, tiny_calibration())[:2]
    assert integer_kl(model, checkpoint, examples) < 3e-4
    assert integer_kl(model, checkpoint, [tiny_example(family)]) < 1e-3


def test_hidden_rotation_turns_the_output_of_relu_into_signed_codes():
    model = tiny_model("distilbert")
    checkpoint = tiny_checkpoint("distilbert", both(12))
    stages = ("pooler.dense", "pooler.dense_rotate", "pooler.dense_range")
    assert [checkpoint.graph.ops[name].out.signed for name in stages] == [False, True, True]
    assert integer_kl(model, checkpoint, [tiny_example("distilbert")]) < 1e-4


def test_power_of_two_scales_need_no_multiplier():
    for op in tiny_checkpoint("marian", both(12, multiplier_bits=1)).graph.ops.values():
        assert np.all(getattr(op, "multiplier", 1) == 1), op.name


@pytest.mark.parametrize(
    "change",
    [
        {"residual_bits": 10},
        {"accumulator_bits": 14},
        {"rounding": "floor"},
        {"score_bits": 7},
        {"table_index_bits": 2},
        {"exponential_bits": 4},
        {"sum_bits": 9},
        {"reciprocal_bits": 3},
        {"norm_bits": 4},
        {"activation_table_bits": 2},
        {"probability_bits": 3},
        {"kv_bits": 3},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_setting_reaches_the_datapath(change):
    assert kl("t5-gated", replace(Numerics(), **change)) > 1.1 * kl("t5-gated", Numerics())


def test_translating_changes_no_range():
    checkpoint = tiny_checkpoint()
    forwards = translate(checkpoint, SENTENCES, hash_logits=True).outputs
    assert translate(checkpoint, SENTENCES[::-1], hash_logits=True).outputs == forwards[::-1]
    assert replace(checkpoint).digest == checkpoint.digest


def test_quantizing_is_repeatable(tmp_path, monkeypatch):
    first = tiny_checkpoint()
    monkeypatch.setenv("HWSIM_CACHE", str(tmp_path))
    assert quantize(tiny_model(), Numerics(), calibration=tiny_calibration()).digest == first.digest


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in (*FAMILIES, "gpt2", "llama", "bert")),
        ("llama", {"weight_bits": 4, "weight_block": 8}),
        ("llama", {"microscaling": True}),
    ],
    ids=str,
)
def test_an_outline_has_the_shapes_and_widths_of_the_real_graph(family, settings):
    def layout(matrix):
        return matrix and (matrix.codes.shape, matrix.format.bits, matrix.blocks)

    def widths(op):
        names = ("accumulator_bits", "sum_bits", "step_bits", "passes", "max_keys", "height")
        return [getattr(op, name, None) for name in names]

    def summary(graph):
        return [
            (op.name, op.inputs, op.out, graph.results[op.name], layout(op.matrix), widths(op))
            for op in graph.ops.values()
        ]

    bare = shape_only_graph(tiny_folder(family), Numerics(**settings))
    check_graph(bare)
    assert summary(bare) == summary(tiny_checkpoint(family, Numerics(**settings)).graph)


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match="did you mean logits"):
        quantize(tiny_model(), Numerics(widths=(("logit", "4"),)))


@given(st.floats(1e-9, 1), st.integers(2, 24))
def test_a_multiplier_uses_all_its_bits(ratio, bits):
    multiplier, shift = map(int, multiplier_and_shift(torch.tensor(ratio, dtype=float), bits))
    assert multiplier.bit_length() == bits
    assert abs(multiplier / 2**shift - ratio) <= ratio * 2.0**-bits


def test_compensation_beats_the_nearest_code_on_correlated_inputs():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(500, 8, generator=generator) @ torch.randn(8, 70, generator=generator)
    weights = 2 * torch.randn(30, 70, generator=generator)
    grid = WeightCodes(weights, Format(4), torch.ones(1), torch.ones(1))
    feedback = error_feedback(x.T.cov(), torch.zeros(1), grid.input_step, 0.05)
    codes = round_with_compensation(weights, grid, feedback)
    assert torch.equal(codes, codes.clamp(-8, 7))
    assert (x @ (weights - codes).T).norm() < 0.6 * (x @ (weights - weights.round()).T).norm()


def test_at_16_bits_a_neuron_that_calibration_never_stirred_may_be_as_loud_as_any():
    model, name = tiny_model("marian-swish"), "encoder.0.ffn.act"
    examples = calibration_examples(model, tiny_calibration())
    network, statistics = prepare(model, both(16), examples)
    seen = statistics[name]
    gains = torch.ones_like(seen.mean)
    gains[:2] = torch.tensor([0.0, 100.0])
    scaled = {key: getattr(seen, key) * gains for key in ("lowest", "highest", "mean", "sample")}
    encoding = choose_encodings(network, statistics | {name: replace(seen, **scaled)}, both(16))[
        name
    ]
    reach = encoding.step * encoding.format.highest + encoding.offset
    assert reach[0] > 0.5 * scaled["highest"].max()


@pytest.mark.parametrize(
    ("wrong", "cure"),
    [
        ({"model": torch.nn.Linear(2, 2)}, "load_model"),
        ({"model": "t5-small"}, "load_model"),
        ({"numerics": 8}, "Numerics"),
        ({"numerics": Design()}, r"design's \.numerics"),
        ({"calibration": SENTENCES}, "the path of a file"),
        ({"learning": True}, "Learning"),
    ],
)
def test_an_argument_of_another_type_is_told_what_is_taken(wrong, cure):
    with pytest.raises(InputError, match=f"^{next(iter(wrong))} cannot be of type .*{cure}"):
        quantize(**{"model": tiny_model(), "numerics": Numerics(), **wrong})


@pytest.mark.parametrize("wrong", [{"steps": "9"}, {"seed": 0.5}, {"text": 3}, {"targets": [None]}])
def test_so_is_a_setting_of_learning(wrong):
    with pytest.raises(InputError, match=f"^{next(iter(wrong))} cannot be .*: give a"):
        Learning(**wrong)
