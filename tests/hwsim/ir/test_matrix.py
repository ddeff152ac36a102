from dataclasses import replace

import numpy as np
import pytest

from hwsim.ir.formats import Format
from hwsim.ir.matrix import Matrix

CODES = np.array([[1, -8, 7, 2, 3]], np.int8)
BLOCKED = Matrix(CODES, Format(4), np.array([[16, 1, 3]], np.int8), 2, "multiplier")


def test_a_blocks_scale_is_part_of_its_weights():
    assert BLOCKED.integers().tolist() == [[16, -128, 7, 2, 9]]
    assert (BLOCKED.peak, BLOCKED.problem()) == (128, None)
    shifted = replace(BLOCKED, block_scales=np.array([[7, 0, 3]]), block_scaling="exponent")
    assert shifted.integers().tolist() == [[128, -1024, 7, 2, 24]]
    assert (shifted.peak, shifted.problem()) == (1024, None)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"format": Format(3)}, "outside their format"),
        ({"block": None}, "no blocks"),
        ({"block": 0}, "no blocks"),
        ({"block": 4}, "wrong shape"),
        ({"block_scaling": "exponent"}, "outside their range"),
        ({"block_scales": np.array([[0, 1, 1]])}, "outside their range"),
        ({"format": Format(4, zero=1)}, "cannot have block scales"),
        ({"format": Format(13)}, "cannot have block scales"),
    ],
)
def test_an_invalid_matrix_says_what_is_wrong(change, problem):
    assert problem in replace(BLOCKED, **change).problem()
