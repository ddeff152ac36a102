"""`fast`, `reference` and `golden` give the same bits on whole models of every family."""

from dataclasses import replace

import numpy as np
import pytest

from hwsim.backends import open_backend
from hwsim.backends.fast.backend import FastBackend
from hwsim.backends.fast.binding import INSTRUCTION_SETS
from hwsim.design import Numerics
from tests.tiny_models import (
    CLASSIFIERS,
    FAMILIES,
    LANGUAGE_MODELS,
    SENTENCES,
    tiny_checkpoint,
    tiny_example,
)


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
    ("t5", both(4, weight_block=8)),
    ("marian", both(6, microscaling=True)),
]
LANGUAGE_MODEL_DESIGNS = [
    *((family, Numerics()) for family in LANGUAGE_MODELS),
    ("gpt2", both(16, scheme="uniform", rounding="half_even")),
    ("gpt2", both(4, microscaling=True)),
    ("llama", Numerics(weight_bits=4, weight_block=16, probability_passes=2)),
    ("qwen2", Numerics(microscaling=True, kv_bits=5, rounding="half_away")),
]
CLASSIFIER_DESIGNS = [
    *((family, Numerics()) for family in CLASSIFIERS),
    ("bert", both(6, microscaling=True)),
    ("roberta", both(12, weight_block=4, rounding="floor")),
]


def for_each(designs):
    names = [f"{family}-{numerics.name}" for family, numerics in designs]
    return pytest.mark.parametrize(("family", "numerics"), designs, ids=names)


def backends(checkpoint):
    """The reference, and the others by name."""
    others = {name: FastBackend(checkpoint, 2, name) for name in INSTRUCTION_SETS}
    others["golden"] = open_backend(checkpoint, "golden")
    return open_backend(checkpoint, "reference"), others


def assert_equal_logits(reference, others, logits_of):
    expected = logits_of(reference)
    assert len(np.unique(expected)) > len(expected), "constant logits would prove nothing"
    for name, backend in others.items():
        np.testing.assert_array_equal(logits_of(backend), expected, name, strict=True)


@for_each(DESIGNS)
def test_translation(family, numerics):
    checkpoint = tiny_checkpoint(family, numerics)
    # Random models seldom stop by themselves, and the slow backends take one token at a time.
    checkpoint = replace(checkpoint, generation=replace(checkpoint.generation, max_length=7))
    sources = [
        source[-n:]
        for source, n in zip(checkpoint.tokenizer.encode(SENTENCES), (7, 3), strict=False)
    ]
    reference, others = backends(checkpoint)

    for beam, work in ((1, sources), (3, sources[1:])):
        expected = reference.decode(work, beam=beam, hash_logits=True)
        for name, backend in others.items():
            assert backend.decode(work, beam=beam, hash_logits=True) == expected, (name, beam)

    tokens = [checkpoint.generation.start, *range(5, 45, 7)]
    assert_equal_logits(reference, others, lambda b: b.forced_logits(sources[0], tokens))


@for_each(LANGUAGE_MODEL_DESIGNS)
def test_language_models(family, numerics):
    reference, others = backends(tiny_checkpoint(family, numerics))
    [window] = tiny_example(family)
    prompts, settings = [window[:1], window], {"max_new_tokens": 3, "hash_logits": True}
    expected = reference.continue_prompts(prompts, **settings)
    for name, backend in others.items():
        assert backend.continue_prompts(prompts, **settings) == expected, name
    assert_equal_logits(reference, others, lambda b: b.forced_logits((), window))


@for_each(CLASSIFIER_DESIGNS)
def test_classifiers(family, numerics):
    reference, others = backends(tiny_checkpoint(family, numerics))
    [pair] = tiny_example(family)
    sequences = [pair[:1], pair, pair[:5], pair[::-1]]
    assert_equal_logits(reference, others, lambda b: b.classify(sequences))
