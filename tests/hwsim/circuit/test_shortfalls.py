"""What an accelerator lacks for a model. test_rtl_compile.py checks that the rest is exact."""

import re
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from hwsim import Design, InputError, Machine, Numerics
from hwsim.circuit.sharing import shared_accelerator
from hwsim.circuit.shortfalls import shortfalls
from hwsim.circuit.sizing import accelerator_config
from hwsim.compiler import compile_graph
from hwsim.design.file import parse_assignments
from hwsim.ir import graph as g
from hwsim.models.outline import model_without_weights
from hwsim.quantization.recipes import for_model
from hwsim.quantization.shape_only import stand_in_graph
from tests.tiny_models import tiny_checkpoint, tiny_folder


def design_of(text):
    return Design().with_settings(parse_assignments(text.replace(",", " ").split()))


@cache
def model(family, settings=""):
    """A checkpoint whose graph has stand-in constants."""
    bare = model_without_weights(tiny_folder(family))
    numerics = for_model(design_of(settings).numerics, bare)
    return replace(tiny_checkpoint(), graph=stand_in_graph(bare, numerics), numerics=numerics)


def lacks(graph, config):
    return shortfalls(graph, config, graph.max_tokens)


@pytest.mark.parametrize(
    ("hardware", "needs", "setting"),
    [
        ("bits=w6a8 kv_bits=6", "kv_bits=6", "max_weight_bits=8"),
        ("bits=w6a8 kv_bits=6", "bits=w6a8", "max_weight_bits=8"),
        ("bits=w8a6", "probability_bits=6", "max_activation_bits=8"),
        (
            "accumulator_bits=40",
            "probability_passes=2",
            "probability_bits=15, probability_passes=2",
        ),
        ("accumulator_bits=14", "accumulator_bits=15", "accumulator_bits=15"),
        ("zero_points=false", "scheme=uniform", "zero_points=true"),
        ("multiplier_bits=15", "", "multiplier_bits=16"),
        ("", "rounding=floor", "rounding=floor"),
        ("residual_bits=23", "", "residual_bits=24"),
        ("score_bits=17", "", "score_bits=18"),
        ("table_index_bits=7", "", "table_index_bits=8"),
        ("exponential_bits=15", "", "exponential_bits=16"),
        ("", "reciprocal_bits=11", "reciprocal_bits=11"),
        ("", "norm_bits=15", "norm_bits=15"),
        ("activation_table_bits=7", "", "activation_table_bits=8"),
        ("", "weight_block=16", "weight_block=16"),
        ("weight_block=16", "weight_block=8", "weight_block=8"),
        ("weight_block=32", "bits=mxint8", "microscaling=true"),
        ("", "token_ranges=true token_step_bits=9", "token_ranges=true, token_step_bits=9"),
        ("token_ranges=true", "token_ranges=true token_step_bits=9", "token_step_bits=9"),
        ("", "runtime_rotation=true", "runtime_rotation=true"),
    ],
)
def test_the_setting_that_is_named_is_all_that_is_lacking(hardware, needs, setting):
    # Stand-in multipliers and tables do not fill their widths.
    graph = (model("t5-gated", needs) if needs else tiny_checkpoint("t5-gated")).graph
    assert [each.setting for each in lacks(graph, accelerator_config(design_of(hardware)))] == [
        setting
    ]
    # A format with exponents has no other blocks, and a width that was given would hold.
    kept = "" if "microscaling" in setting else hardware
    assert lacks(graph, accelerator_config(design_of(f"{kept} {setting}"))) == []


def test_what_only_a_checkpoint_brings_is_named():
    config = accelerator_config(design_of("token_ranges=true token_step_bits=12"))
    plain = "runtime_rotation=false probability_passes=1"
    assert list(map(str, lacks(model("llama", plain).graph, config))) == [
        "it has no rotary unit (--checkpoint)"
    ]
    assert list(map(str, lacks(model("bert", plain).graph, config))) == [
        "it has no tanh (--checkpoint)"
    ]


@pytest.mark.parametrize(
    ("kind", "constant", "unit"),
    [
        (g.Linear, "bias", lambda c: c.array.requantizer.bias_bits),
        (g.Norm, "bias", lambda c: c.norm.bias_bits),
        (g.Multiply, "bias", lambda c: c.elementwise.requantizer.bias_bits),
        (g.Activation, "table", lambda c: c.activation.knot_bits),
        (g.Softmax, "position_bias", lambda c: c.softmax.score_bits),
    ],
)
def test_a_constant_may_fill_its_field_and_no_more(kind, constant, unit):
    config = accelerator_config(Design())

    def with_largest(value):
        def changed(op):
            if not isinstance(op, kind) or (old := getattr(op, constant)) is None:
                return op
            return replace(op, **{constant: np.full(old.shape, value)})

        return model("t5-gated").graph.mapped(changed)

    limit = 1 << unit(config) - 1
    assert lacks(with_largest(limit - 1), config) == lacks(with_largest(-limit), config) == []
    [lack] = lacks(with_largest(limit), config)
    assert f"need {unit(config) + 1} bits, and it has {unit(config)}" in lack.text


def test_an_accumulator_need_only_hold_the_sums_that_can_arise():
    graph = tiny_checkpoint().graph
    needed = max(op.provable_bits(graph.operands(op), 4) for op in graph.products)
    assert needed < max(op.accumulator_bits for op in graph.products if isinstance(op, g.Linear))
    for bits, lacking in ((needed, []), (needed - 1, [f"accumulator_bits={needed}"])):
        config = accelerator_config(design_of(f"accumulator_bits={bits}"))
        assert [each.setting for each in shortfalls(graph, config, keys=4)] == lacking


@pytest.mark.parametrize("blocks", ["bits=mxint8", "weight_block=16"])
def test_a_narrow_residual_stream_leaves_room_for_block_scales(blocks):
    checkpoint = model("t5-gated", f"{blocks} residual_bits=8 score_bits=8")
    config = accelerator_config(Design(checkpoint.numerics), checkpoint.graph)
    assert lacks(checkpoint.graph, config) == []


def test_no_model_is_refused_by_the_accelerator_that_is_sized_for_it():
    rng, operands = np.random.default_rng(0), range(2, 17)
    choices = {
        "bits": (*operands, "w3a12", "w14a3", "mxint4", "mxint8"),
        "probability_passes": (1, 2),
        "accumulator_bits": ("auto", "auto", 4, 30),
        **dict.fromkeys(("kv_bits", "probability_bits"), ("auto", 2, 9)),
        **dict.fromkeys(("residual_bits", "score_bits"), (6, 12, 24)),
        **dict.fromkeys(("multiplier_bits", "exponential_bits"), (2, 16, 24)),
        **dict.fromkeys(("table_index_bits", "activation_table_bits"), (2, 12)),
        "weight_block": ("auto", 32),
    }
    for family in ("t5-gated", "bart", "llama", "bert") * 10:
        drawn = (f"{key}={each[rng.integers(len(each))]}" for key, each in choices.items())
        checkpoint = model(family, " ".join(drawn))
        config = accelerator_config(Design(checkpoint.numerics), checkpoint.graph)
        assert lacks(checkpoint.graph, config) == [], checkpoint.numerics.name


def test_a_shared_accelerator_runs_each_of_its_models():
    models = [
        model("t5-gated", "bits=mxint4 residual_bits=12 multiplier_bits=8"),
        model("llama", "bits=w3a10 table_index_bits=10"),
        model("bert", "bits=12 scheme=uniform residual_bits=16"),
    ]
    design, config = shared_accelerator(Machine(rows=12, columns=4), models)
    for each in models:
        compile_graph(each.graph, design, config=config)
    # The compiler packs every unit's multipliers at one width.
    units = config.array, config.elementwise, config.activation, config.hadamard, config.rotary
    assert {unit.requantizer.multiplier_bits for unit in units} == {16}


def test_sharing_with_itself_gives_a_model_its_own_accelerator():
    for each in (model("llama", "weight_block=32"), model("t5-gated")):
        own = accelerator_config(Design(each.numerics), each.graph)
        assert shared_accelerator(Machine(), [each, each])[1] == own


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("", "rounding=floor", "one rounding, and the checkpoints have half_up and floor"),
        ("bits=mxint8", "weight_block=16", "and not both"),
    ],
)
def test_models_that_no_one_accelerator_runs_are_refused(first, second, message):
    with pytest.raises(InputError, match=message):
        shared_accelerator(Machine(), [model("t5-gated", first), model("t5-gated", second)])


def test_the_manual_has_a_rule_for_every_setting_of_the_numerics():
    page = (Path(__file__).parents[3] / "docs" / "compile.md").read_text(encoding="utf-8")
    ruled = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*", page)))
    assert {each.name for each in fields(Numerics)} <= set(ruled)
