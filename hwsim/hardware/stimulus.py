"""The vector file for a circuit."""

from typing import Any

import numpy as np

from hwsim.checkpoint import Checkpoint
from hwsim.hardware import array_stimulus, real_tensors, vectors
from hwsim.hardware.circuit import Circuit
from hwsim.hardware.products import array_job
from hwsim_rtl.benches.files import FORMAT


def make_vectors(circuit: Circuit, checkpoint: Checkpoint | None, seed: int) -> dict[str, Any]:
    rng, config = np.random.default_rng(seed), circuit.config
    stressed = array_stimulus.random_products(config, rng)
    plain = array_stimulus.corner_products(config, circuit.design.machine.max_dot_length)
    if checkpoint is not None:
        plain += real_tensors.real_products(real_tensors.golden_trace(checkpoint), config, rng)
    jobs = ([array_job(product, config, rng) for product in each] for each in (stressed, plain))
    return {
        "format": FORMAT,
        "configuration": circuit.configuration,
        "bench": "streams",
        "runs": vectors.runs(next(jobs), next(jobs), seed),
    }
