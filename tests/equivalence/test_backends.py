"""`fast`, `reference` and `golden` give the same bits on whole models of every family."""

from dataclasses import replace

import numpy as np
import pytest

from hwsim.backends import open_backend
from hwsim.backends.fast.backend import FastBackend
from hwsim.backends.fast.binding import INSTRUCTION_SETS
from hwsim.design import Numerics
from tests.tiny_models import FAMILIES, SENTENCES, tiny_checkpoint


def both(bits, **settings):
    return Numerics(weight_bits=bits, activation_bits=bits, **settings)


DESIGNS = [
    *((family, Numerics()) for family in FAMILIES),
    ("t5", both(2)),
    ("t5", both(4, token_ranges=True, runtime_rotation=True, probability_bits=8)),
    ("t5", both(6, accumulator_bits=11, rounding="toward_zero")),
    ("t5-gated", both(12, rounding="half_even", widths=(("*.ffn.*", "w3a9"),))),
    ("t5-gated", both(16, scheme="uniform")),
    ("marian", Numerics(weight_bits=5, activation_bits=7, scheme="uniform", rounding="floor")),
    ("marian-swish", both(16, kv_bits=5, rounding="half_away")),
    ("bart", both(10, multiplier_bits=1, residual_bits=12, sum_bits=11, token_ranges=True)),
]


@pytest.mark.parametrize(
    ("family", "numerics"), DESIGNS, ids=[f"{family}-{n.name}" for family, n in DESIGNS]
)
def test_backends_agree(family, numerics):
    checkpoint = tiny_checkpoint(family, numerics)
    # Random models seldom stop by themselves, and the slow backends take one token at a time.
    checkpoint = replace(checkpoint, generation=replace(checkpoint.generation, max_length=7))
    sources = [
        source[-n:]
        for source, n in zip(checkpoint.tokenizer.encode(SENTENCES), (7, 3), strict=False)
    ]
    reference = open_backend(checkpoint, "reference")
    others = {name: FastBackend(checkpoint, 2, name) for name in INSTRUCTION_SETS}
    others["golden"] = open_backend(checkpoint, "golden")

    for beam, work in ((1, sources), (3, sources[1:])):
        expected = reference.decode(work, beam=beam, hash_logits=True)
        for name, backend in others.items():
            assert backend.decode(work, beam=beam, hash_logits=True) == expected, (name, beam)

    tokens = [checkpoint.generation.start, *range(5, 45, 7)]
    logits = reference.forced_logits(sources[0], tokens)
    assert len(np.unique(logits)) > len(tokens), "constant logits would prove nothing"
    for name, backend in others.items():
        np.testing.assert_array_equal(backend.forced_logits(sources[0], tokens), logits, name)
