"""Prices and internal widths, against whole estimates and real checkpoints."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from hwsim import Design, Numerics
from hwsim.backends import open_backend
from hwsim.cost.counting.workload import schedule
from hwsim.cost.estimate import integer_cost
from hwsim.cost.technologies.loading import load_technology
from hwsim.explore.divergence import divergence
from hwsim.explore.runner import Runner
from hwsim.explore.search import datapath_widths
from hwsim.explore.search.layer_costs import price_layers
from hwsim.explore.search.space import Space
from hwsim.ir import graph as g
from hwsim.quantization.layers import layers_of
from hwsim.quantization.shape_only import shape_only_graph
from hwsim.tasks.task import Decoded
from hwsim.tasks.translation.task import TranslationTask
from tests.tiny_models import SENTENCES, tiny_calibration, tiny_checkpoint, tiny_folder, tiny_model


def test_the_prices_of_the_layers_predict_what_a_mixture_saves():
    model, space, technology = tiny_model(), Space({"sram_kib": 64}), load_technology(None)
    layers, designs = layers_of(model.network), [space.design(4, 8), space.design(8, 8)]
    workload = schedule([Decoded.from_lengths(9, 12)], 1)
    graph_of = partial(shape_only_graph, tiny_folder("t5"))
    prices = price_layers(graph_of, model.digest, layers, designs, workload, technology)

    def whole(numerics):
        design = Design(numerics, designs[1].machine)
        return integer_cost(graph_of(numerics), design, workload, technology).figures()

    wide = np.arange(len(layers)) % 2
    mixed = space.mixed([(x.nodes, designs[n].numerics) for x, n in zip(layers, wide, strict=True)])
    before, after = whole(designs[1].numerics), whole(mixed)
    for cost, table in prices.items():
        predicted = (table[:, 1] - table[:, 0]) @ (1 - wide)
        saved = getattr(before, cost) - getattr(after, cost)
        assert saved == pytest.approx(predicted, rel=0.15), cost


def test_an_internal_width_is_the_narrowest_within_its_share():
    model, wide, allowance = (
        tiny_model("marian"),
        Numerics(weight_bits=14, activation_bits=14),
        1e-3,
    )
    free = {"residual_bits", "reciprocal_bits"}
    examples = TranslationTask.probe.sample(model, SENTENCES)
    held = set(datapath_widths.SETTINGS) - free
    found = datapath_widths.narrow_datapath(
        Runner(model, tiny_calibration()), wide, held, allowance, examples
    )
    assert {each.setting for each in found} == free

    def harm(**change):
        kls = (
            divergence(model, tiny_checkpoint("marian", x), SENTENCES)
            for x in (wide, replace(wide, **change))
        )
        return -next(kls) + next(kls)

    for each in found:
        enough, too_few = (harm(**{each.setting: each.chosen - less}) for less in (0, 1))
        assert enough <= datapath_widths.SHARE * allowance < too_few
        assert each.kl == pytest.approx(enough, abs=2e-7)


def test_the_safe_accumulator_holds_the_worst_input_and_changes_no_logit():
    checkpoint = tiny_checkpoint()
    graph, bits = checkpoint.graph, datapath_widths.safe_accumulator_bits(checkpoint.graph)
    # The longest sum is attention's: 1,024 probabilities of 255, each times a value of -128.
    assert bits == 1 + (1024 * 255 * 128 - 1).bit_length()
    linears = [op for op in graph.ops.values() if isinstance(op, g.Linear)]
    assert all(255 * np.abs(op.weight.astype(int)).sum(1).max() < 2 ** (bits - 1) for op in linears)

    narrowed = tiny_checkpoint("t5", Numerics(accumulator_bits=bits))
    logits = (open_backend(c).forced_logits([5, 9, 1], [0, 7]) for c in (checkpoint, narrowed))
    assert np.array_equal(*logits)
