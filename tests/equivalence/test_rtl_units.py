"""Each unit's emitted Verilog, alone under cocotb, against the golden model."""

import pytest

from hwsim.circuit.top_level import make_circuit
from hwsim.design import Design, Numerics
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.eda.simulators import Bench
from hwsim.eda.sources import Sources
from hwsim.export.generate import generate
from hwsim.verification.check import verify
from hwsim.verification.stimulus.bench_vectors import make_vectors
from hwsim.verification.stimulus.rows import ROW_UNITS
from tests.tiny_models import tiny_checkpoint

# With each rounding mode, in turn: the defaults, the narrowest widths, the widest, and two between.
WIDTHS = ("residual_bits", "multiplier_bits", "score_bits", "table_index_bits", "exponential_bits")
WIDTHS += ("reciprocal_bits", "norm_bits", "activation_table_bits", "probability_bits")
VALUES = [
    (24, 16, 18, 8, 16, 12, 16, 8, 8),
    (6, 1, 6, 1, 2, 2, 4, 2, 2),
    (24, 24, 24, 9, 24, 16, 20, 12, 16),
    (13, 7, 11, 3, 9, 5, 7, 5, 6),
    (17, 12, 20, 6, 5, 9, 11, 6, 11),
]


@pytest.mark.parametrize("top", ROW_UNITS)
@pytest.mark.parametrize(
    ("rounding", "values"), [*zip(ROUNDING_MODES, VALUES, strict=True)], ids=ROUNDING_MODES
)
def test_random_and_corner_rows(top, rounding, values):
    settings = {"bits": 2, "rounding": rounding, "token_ranges": True}
    check = verify(
        Design().with_settings(settings | dict(zip(WIDTHS, values, strict=True))), top=top
    )
    assert check.first_mismatch is None
    assert check.compared > 100


@pytest.mark.parametrize("top", ROW_UNITS)
def test_a_unit_that_breaks_ties_the_wrong_way_fails(top):
    settings = {"token_ranges": True, "table_index_bits": 3}
    wanted, built = (
        make_circuit(Design().with_settings({**settings, "rounding": rounding}), top)
        for rounding in ("half_even", "half_up")
    )
    report = Bench("icarus", Sources(built.text), built.module).run(make_vectors(wanted, None, 0))
    assert 0 < report["mismatches"] < report["compared"] / 2


@pytest.mark.parametrize("top", ROW_UNITS)
def test_rows_of_a_real_sentence(top):
    checkpoint = tiny_checkpoint("t5-gated", Numerics(token_ranges=True))
    assert verify(Design(), top=top, checkpoint=checkpoint).passed


@pytest.mark.parametrize("top", ["gather", "append", "argmax"])
def test_units_that_move_codes_from_their_generated_folder(top, tmp_path):
    design = Design().with_settings({"array": "6x3", "bits": 11, "bus_bits": 32})
    verilog = generate(design, tmp_path, top=top, reset="async")
    assert verify(design, top=top, verilog=verilog).passed
    assert "| `clk` | in | 1 |" in (tmp_path / "README.md").read_text()
