"""The array's emitted Verilog under cocotb, against the golden model."""

import pytest

from hwsim.design import Design, Numerics
from hwsim.verification.check import verify
from tests.tiny_models import tiny_checkpoint

# Between them: every operand width, every rounding mode, and both kinds of accumulator.
DESIGNS = [
    {"bits": "w2a3", "array": "1x1", "rounding": "floor", "multiplier_bits": 1},
    {"bits": "w4a9", "array": "5x3", "rounding": "half_even", "bus_bits": 32},
    {"bits": "w5a7", "array": "3x4", "rounding": "half_away", "zero_points": False},
    {"bits": "w10a6", "array": "4x6", "rounding": "toward_zero", "accumulator_bits": 13},
    {"bits": "w11a12", "array": "7x2", "block_rows": 3},
    {"bits": "w14a13", "array": "2x5", "bus_bits": 32, "multiplier_bits": 24},
    {"bits": "w16a15", "array": "8x2", "max_dot_length": 4096, "probability_bits": 16},
]


@pytest.mark.parametrize("settings", DESIGNS, ids=lambda settings: settings["bits"])
def test_random_and_corner_products(settings):
    design = Design().with_settings({"max_dot_length": 512, **settings})
    # Keys and values would otherwise widen the weight side to that of the activations.
    check = verify(design.with_settings({"kv_bits": design.numerics.weight_bits}))
    assert check.first_mismatch is None
    assert check.compared > 100


@pytest.mark.parametrize(
    "settings",
    [
        {"bits": "w4a8", "array": "2x3", "weight_block": 8, "bus_bits": 32},
        {"bits": "w3a5", "array": "12x2", "weight_block": 4, "lanes": 2, "probability_passes": 2},
        {"bits": "mxint4", "array": "24x2", "zero_points": False, "block_rows": 3},
        {"bits": 4, "array": "3x2", "probability_passes": 2},
        # This one is wide enough for repeaters.
        {"bits": "w3a4", "array": "2x17", "weight_block": 4, "block_rows": 2, "max_dot_length": 8},
    ],
    ids=lambda settings: settings["array"],
)
def test_block_scales_and_two_passes(settings):
    check = verify(Design().with_settings({"max_dot_length": 512, **settings}))
    assert check.first_mismatch is None
    assert check.compared > 100


def test_a_table_in_blocks_is_gathered():
    for array in ("4x3", "16x2"):
        design = Design().with_settings({"array": array, "weight_block": 8, "lanes": 1})
        assert verify(design, top="gather").passed


@pytest.mark.parametrize(
    ("family", "numerics"),
    [
        ("marian", Numerics(weight_bits=6, activation_bits=6, scheme="uniform")),
        ("t5", Numerics(token_ranges=True, widths=(("*.ffn.*", "w4a8"),))),
        ("llama", Numerics(weight_bits=4, weight_block=16, probability_passes=2)),
        ("bert", Numerics(microscaling=True)),
    ],
)
def test_tiles_of_a_real_sentence(family, numerics):
    design = Design().with_settings({"array": "4x3", "max_dot_length": 1024})
    check = verify(design, checkpoint=tiny_checkpoint(family, numerics))
    assert check.first_mismatch is None
    assert check.compared > 100


def test_verilator_agrees_in_a_folder_with_a_space(tmp_path, monkeypatch):
    (tmp_path / "été 26").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "été 26"))
    settings = {"bits": "w5a7", "array": "2x2", "max_dot_length": 512}
    check = verify(Design().with_settings(settings), simulator="verilator")
    assert (check.simulator, check.passed) == ("verilator", True)
