import math

import numpy as np
import pytest
import torch

from hwsim.backends.likelihood import negative_log_likelihoods


@pytest.mark.parametrize("fraction_bits", [0, 7, 16])
def test_it_equals_cross_entropy_in_double_precision(fraction_bits):
    random = np.random.default_rng(fraction_bits)
    padded = random.normal(1000, 5 << fraction_bits, (20, 5008)).astype(np.int32)
    logits, tokens = padded[:, :5001], random.integers(5001, size=20)
    logits[0, :2], tokens[0] = [-(2**31), 2**31 - 1], 0
    real = torch.tensor(logits).double() * math.log(2) / 2**fraction_bits
    expected = torch.nn.functional.cross_entropy(real, torch.tensor(tokens), reduction="none")
    losses = negative_log_likelihoods(logits, fraction_bits, tokens)
    np.testing.assert_allclose(losses, expected, rtol=1e-12, atol=1e-6)


def test_each_row_needs_a_token():
    with pytest.raises(ValueError, match="shorter"):
        negative_log_likelihoods(np.zeros((3, 4), np.int32), 0, [1, 2])
