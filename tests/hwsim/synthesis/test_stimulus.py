"""The real layers on which an array's energy is measured."""

import numpy as np
import pytest

from hwsim import Design, Numerics
from hwsim.circuit.sizing import array_config
from hwsim.cost.counting.operations import reads_relu
from hwsim.synthesis.stimulus import piece, real_layers
from hwsim.verification.stimulus.products import array_job
from tests.tiny_models import tiny_checkpoint


def test_each_token_of_a_layer_brings_its_own_scale():
    checkpoint = tiny_checkpoint("t5", Numerics(token_ranges=True))
    config = array_config(Design(checkpoint.numerics), checkpoint.graph)
    product = piece(real_layers(checkpoint, 5).products[0], config, rows=5, cycles=20)
    scales = array_job(product, config, np.random.default_rng(0)).inputs["scales"]
    assert [each["row_multiplier"] for each in scales[:5]] == product.row_scale[0].tolist()


@pytest.mark.parametrize("microscaling", [False, True])
def test_only_the_layer_after_a_relu_counts_as_rectified(microscaling):
    graph = tiny_checkpoint("t5", Numerics(microscaling=microscaling)).graph
    assert reads_relu(graph, "encoder.0.ffn.out")
    assert not reads_relu(graph, "encoder.0.ffn.up")
