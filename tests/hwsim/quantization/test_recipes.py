import pytest

from hwsim import InputError, Numerics
from hwsim.design.numerics import FAMILY_SETTINGS
from hwsim.ir import graph as g
from hwsim.quantization.recipes import for_model
from tests.tiny_models import tiny_checkpoint, tiny_model

OUTLIER_STAGES = {"token_ranges", "token_step_bits", "runtime_rotation", "hidden_rotation"}
PASSES = {"probability_passes"}


@pytest.mark.parametrize(
    ("family", "given", "turned_on"),
    [
        ("gpt2", {}, OUTLIER_STAGES | PASSES),
        ("bert", {}, OUTLIER_STAGES),
        ("llama", {}, OUTLIER_STAGES | PASSES),
        ("bart", {}, OUTLIER_STAGES | PASSES),
        ("bart", {"scheme": "uniform"}, set()),
        ("bart", {"probability_bits": 16}, OUTLIER_STAGES),
        ("llama", {"activation_bits": 12}, OUTLIER_STAGES),
        ("llama", {"microscaling": True}, PASSES),
        ("bert", {"runtime_rotation": False}, {"token_ranges", "token_step_bits"}),
        ("bert", {"token_ranges": False}, {"runtime_rotation", "hidden_rotation"}),
    ],
)
def test_a_family_fills_in_only_what_is_left_open(family, given, turned_on):
    filled = for_model(Numerics(**given), tiny_model(family))
    assert {key for key, off in FAMILY_SETTINGS.items() if getattr(filled, key) != off} == turned_on
    assert for_model(filled, tiny_model(family)) == filled


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_t5_and_marian_get_nothing_by_default(family):
    assert for_model(Numerics(), tiny_model(family)) == Numerics()


def test_only_the_probabilities_of_two_passes_are_wider_than_the_stated_width():
    graph = tiny_checkpoint("llama").graph
    for op in graph.products:
        widths = [operand.bits for operand in op.operand_formats(graph.operands(op))]
        if isinstance(op, g.Context):
            assert (widths, op.passes) == ([15, 8], 2)
        else:
            assert widths == [8, 8], op.name


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_max_context_sizes_the_tables_and_the_attention(family):
    checkpoint = tiny_checkpoint(family, Numerics(max_context=16))
    ops = checkpoint.graph.ops
    assert checkpoint.generation.max_length == checkpoint.graph.max_tokens == 16
    assert (
        len(ops["decoder.position" if family == "gpt2" else "decoder.0.self.k_rotary"].table) == 16
    )
    softmax = ops["decoder.0.self.softmax"]
    assert softmax.sum_bits == softmax.out.bits + 4


def test_a_context_beyond_the_model_is_refused_by_the_name_of_its_limit():
    with pytest.raises(InputError, match="sliding_window"):
        for_model(Numerics(max_context=65), tiny_model("mistral"))
