import math

import numpy as np
import pytest
import torch

from hwsim import Numerics
from hwsim.explore.diagnostics import diagnose
from hwsim.explore.divergence import token_divergences
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.ir.ops.base import Result
from tests.tiny_models import SENTENCES, tiny_calibration, tiny_checkpoint, tiny_model


def diagnosed(numerics):
    return diagnose(tiny_model(), tiny_checkpoint("t5", numerics), SENTENCES, tiny_calibration())


def test_divergence_by_hand():
    even, skewed = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.25, 0.75]]).log()
    assert token_divergences(even + 3, skewed).item() == pytest.approx(math.log(4 / 3) / 2)


def test_provable_bits_by_hand():
    # At worst 127 * 3 + -128 * -5 = 1021, or -128 * 3 + 127 * -5 = -1019.
    op = g.Linear("l", (), Format(8), None, None, None, np.array([[3, -5]]), Format(4), 32)
    assert op.provable_bits([Result(Format(8), 2)], keys=0) == 11


def test_derived_accumulators_never_overflow():
    for use in diagnosed(Numerics()).products.rows():
        assert use.observed_bits <= use.provable_bits <= use.worst_case_bits == use.accumulator_bits
        assert use.overflows == 0


def test_a_narrow_accumulator_shows_its_overflows():
    products = diagnosed(Numerics(accumulator_bits=15)).products.rows()
    assert any(use.overflows for use in products)
    assert all((use.overflows > 0) == (use.observed_bits > 15) for use in products)


def test_the_layer_that_breaks_first_shows():
    numerics = Numerics(weight_bits=16, activation_bits=16, widths=(("decoder.1.ffn.up", "3"),))
    tensors = diagnosed(numerics).tensors.rows()
    assert next(t.name for t in tensors if t.snr_db < 30) == "decoder.1.ffn.in"
