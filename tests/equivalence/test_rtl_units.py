"""Each unit's emitted Verilog, alone under cocotb, against the golden model."""

from dataclasses import replace

import numpy as np
import pytest

from hwsim.circuit.top_level import make_circuit, with_unit
from hwsim.design import Design, Numerics
from hwsim.design.limits import MAX_CONTEXT
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.eda.simulators import Bench
from hwsim.eda.sources import Sources
from hwsim.export.generate import generate
from hwsim.verification.check import verify
from hwsim.verification.stimulus import vectors
from hwsim.verification.stimulus.bench_vectors import make_vectors, vector_file
from hwsim.verification.stimulus.row_jobs import Row, row_job, table_transfers
from hwsim.verification.stimulus.rows import ROW_UNITS, softmax_rows
from tests.tiny_models import tiny_checkpoint

WIDTHS = ("residual_bits", "multiplier_bits", "score_bits", "table_index_bits", "exponential_bits")
WIDTHS += ("reciprocal_bits", "norm_bits", "activation_table_bits", "probability_bits")
# By rounding mode: the narrowest widths, the widest, and two between. test_rows_of_a_real_sentence
# has the default mode and widths.
VALUES = {
    "half_even": (6, 1, 6, 1, 2, 2, 4, 2, 2),
    "half_away": (24, 24, 24, 9, 24, 16, 20, 12, 16),
    "floor": (13, 7, 11, 3, 9, 5, 7, 5, 6),
    "toward_zero": (17, 12, 20, 6, 5, 9, 11, 6, 11),
}


@pytest.mark.parametrize("top", ROW_UNITS)
@pytest.mark.parametrize("rounding", [mode for mode in ROUNDING_MODES if mode != Numerics.rounding])
def test_random_and_corner_rows(top, rounding):
    values = VALUES[rounding]
    settings = {"bits": 2, "rounding": rounding, **dict(zip(WIDTHS, values, strict=True))}
    check = verify(with_unit(Design().with_settings(settings), top), top=top)
    assert check.first_mismatch is None
    assert check.compared > 100


@pytest.mark.parametrize("top", ROW_UNITS)
def test_a_unit_that_breaks_ties_the_wrong_way_fails(top):
    design = with_unit(Design().with_settings({"table_index_bits": 3}), top)
    wanted, built = (
        make_circuit(design.with_settings({"rounding": rounding}), top)
        for rounding in ("half_even", "half_up")
    )
    report = Bench("icarus", Sources(built.text), built.module).run(make_vectors(wanted, None, 0))
    assert 0 < report["mismatches"] < report["compared"] / 2


@pytest.mark.parametrize(
    ("top", "shape"),
    [
        ("activation", {"height_bits": 9, "lanes": 2, "block_rows": 3}),
        ("token_range", {"max_step_bits": 12, "takes_peaks": True, "lanes": 4, "block_rows": 5}),
        ("token_range", {"takes_peaks": True, "lanes": 1, "block_rows": 3}),
        ("hadamard", {"lanes": 16, "block_rows": 2, "max_rounds": 3}),
        ("rotary", {"lanes": 1, "block_rows": 3}),
        ("block_range", {"lanes": 32, "block_rows": 2, "code_bits": 9}),
        ("block_range", {"lanes": 8, "block": 4, "block_rows": 3, "exponent_bits": 5}),
    ],
    ids=str,
)
def test_modes_and_shapes_that_a_default_design_lacks(top, shape):
    circuit = make_circuit(with_unit(Design().with_settings({"table_index_bits": 3}), top), top)
    circuit = replace(circuit, config=replace(circuit.config, **shape))
    bench = Bench("icarus", Sources(circuit.text), circuit.module)
    report = bench.run(make_vectors(circuit, None, 0))
    assert (report["mismatches"], report["first_mismatch"]) == (0, None)
    assert report["compared"] > 100


def test_a_softmax_of_the_most_keys():
    circuit = make_circuit(Design().with_settings({"probability_passes": 2, "lanes": 8}), "softmax")
    rng = np.random.default_rng(0)
    [row] = (row for row in softmax_rows(circuit.config, rng) if row.op.name == "ties")
    op = replace(row.op, fraction_bits=8, sum_bits=row.op.out.bits + 14)
    scores = rng.integers(3, size=MAX_CONTEXT), row.inputs[0][1]
    job = row_job(Row(op, [scores]), circuit.config, rng)
    runs = [vectors.table_run(table_transfers(op), job), *vectors.runs([], [job], 0)]
    report = Bench("icarus", Sources(circuit.text), circuit.module).run(vector_file(circuit, runs))
    assert (op.out.bits, report["mismatches"]) == (15, 0)
    assert report["compared"] > MAX_CONTEXT // 8


@pytest.mark.parametrize(
    ("top", "family", "settings"),
    [
        *((top, "t5-gated", {"token_ranges": True}) for top in list(ROW_UNITS)[:5]),
        ("activation", "bert", {}),
        ("hadamard", "llama", {}),
        ("rotary", "llama", {}),
        ("block_range", "llama", {"microscaling": True}),
    ],
    ids=str,
)
def test_rows_of_a_real_sentence(top, family, settings):
    checkpoint = tiny_checkpoint(family, Numerics(**settings))
    assert any(isinstance(op, ROW_UNITS[top][1]) for op in checkpoint.graph.ops.values())
    assert verify(Design(), top=top, checkpoint=checkpoint).passed


@pytest.mark.parametrize("top", ["gather", "append", "argmax"])
def test_units_that_move_codes_from_their_generated_folder(top, tmp_path):
    design = Design().with_settings({"array": "6x3", "bits": 11, "bus_bits": 32})
    verilog = generate(design, tmp_path, top=top, reset="async")
    assert verify(design, top=top, verilog=verilog).passed
    assert "| `clk` | in | 1 |" in (tmp_path / "README.md").read_text()
