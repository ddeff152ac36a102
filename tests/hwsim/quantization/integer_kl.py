"""The integer model's KL on examples of any task."""

import math

import torch

from hwsim.backends.reference import executor
from hwsim.explore.divergence import token_divergences
from hwsim.ir.graph import LOGITS
from hwsim.models.forward import Forward


@torch.no_grad()
def integer_kl(model, checkpoint, examples):
    graph = checkpoint.graph
    codes = [torch.tensor(executor.trace(graph, *example)[LOGITS].codes) for example in examples]
    logits = torch.cat(codes).double() * math.log(2) / 2**graph.logit_fraction_bits
    return float(token_divergences(Forward(model.network).logits(examples).double(), logits).mean())
