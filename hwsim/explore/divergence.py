"""How far the integer model's next-token distribution is from the float model's."""

import math
import random
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from hwsim import progress
from hwsim.backends import open_backend
from hwsim.cache import cached_json, fingerprint
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.baseline import float_examples, float_logits
from hwsim.models.forward import Example
from hwsim.models.loading import Model

SAMPLED_SENTENCES = 100


def sample_examples(model: Model, sentences: Sequence[str], count: int) -> list[Example]:
    """A seeded sample of the sentences, each with the float model's translation of it."""
    written = [sentence for sentence in sentences if sentence.strip()]
    random.Random(0).shuffle(written)
    return float_examples(model, written[:SAMPLED_SENTENCES])[:count]


def token_divergences(
    reference_logits: Tensor, logits: Tensor, banned: Sequence[int] = ()
) -> Tensor:
    """The Kullback-Leibler divergence in nats, row by row, over the tokens that are not banned."""
    allowed = torch.ones(logits.shape[-1], dtype=torch.bool, device=logits.device)
    allowed[list(banned)] = False
    reference, other = (x[..., allowed].log_softmax(-1) for x in (reference_logits, logits))
    return (reference.exp() * (reference - other)).sum(-1)


def mean_divergence(checkpoint: Checkpoint, references: Iterable[tuple[Example, Tensor]]) -> float:
    """The mean KL in nats per token, given each example with the float model's logits for it."""
    backend, banned = open_backend(checkpoint), checkpoint.generation.banned
    nats_per_code = math.log(2) / 2**checkpoint.graph.logit_fraction_bits
    divergences = []
    for example, expected in references:
        logits = torch.tensor(backend.forced_logits(*example)).double() * nats_per_code
        divergences.append(token_divergences(expected.double(), logits, banned))
    return float(torch.cat(divergences).mean())


def divergence(model: Model, checkpoint: Checkpoint, sentences: Sequence[str]) -> float:
    """The mean KL in nats per token, with both models fed the float model's own translation."""
    examples = sample_examples(model, sentences, SAMPLED_SENTENCES)

    def measure() -> float:
        tracked = progress.track(examples, "KL", "sentence")
        return mean_divergence(checkpoint, ((x, float_logits(model, *x)) for x in tracked))

    return float(cached_json("kl", fingerprint(model.digest, checkpoint.digest, examples), measure))
