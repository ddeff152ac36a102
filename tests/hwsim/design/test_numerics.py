import pytest

from hwsim import Design, InputError, Machine, Numerics


def design(**settings):
    return Design().with_settings(settings)


def test_an_mx_format_leaves_attention_at_8_bits():
    mx = design(bits="MXINT4")
    assert mx.name == "mxint4"
    assert mx.numerics.operand_bits("decoder.0.ffn.up") == (4, 4)
    assert mx.numerics.operand_bits("decoder.0.self.scores") == (8, 8)
    assert mx.machine.fitted(mx.numerics).max_weight_bits == 8
    assert Design.from_dict(mx.to_dict()) == mx == design(bits="mxint4", weight_block=32)
    assert mx.with_settings({"bits": 4}) == design(bits=4)


def test_only_a_matrix_whose_scaled_codes_fit_16_bits_has_blocks():
    numerics = design(bits="w4a8", weight_block=32).numerics
    assert numerics.name == "w4a8-b32"
    assert numerics.weight_blocks(12) == (32, "multiplier")
    assert numerics.weight_blocks(13) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bits": "mxfp4"}, "give mxint8"),
        ({"bits": "mxint12"}, "at most 8 bits"),
        ({"bits": "mxint8", "token_ranges": True}, "cannot have token_ranges"),
        ({"bits": "mxint8", "weight_block": 16}, "blocks of 32"),
        ({"weight_block": 24}, "power of two"),
        ({"weight_block": 32, "scheme": "uniform"}, "need scheme=tuned"),
    ],
)
def test_blocks_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        design(**settings)


def test_two_passes_widen_the_probabilities_and_not_the_multipliers():
    numerics = Numerics(probability_passes=2)
    assert [numerics.probability_width(bits) for bits in (4, 8, 16)] == [8, 15, 16]
    assert Machine().fitted(numerics).max_activation_bits == 8
    assert Machine().fitted(Numerics(probability_bits=15)).max_activation_bits == 15


def test_a_familys_default_fills_in_only_what_was_not_given():
    given = Numerics(token_ranges=False)
    family = Numerics(token_ranges=True, runtime_rotation=True)
    filled = given.with_defaults(token_ranges=True, runtime_rotation=True)
    assert (filled.token_ranges, filled.runtime_rotation) == (False, True)
    assert (given.name, given.name_beside(family)) == ("w8a8", "w8a8-notoken")


def test_the_accumulators_follow_the_model_unless_they_are_set():
    assert Machine().fitted(Numerics(), 14336).max_dot_length == 14336
    assert Machine().fitted(Numerics(), 512).max_dot_length == 4096
    assert Machine(max_dot_length=2048).fitted(Numerics(), 14336).max_dot_length == 2048
    assert Machine(max_dot_length=4096).name == ""
