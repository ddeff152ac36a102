"""Statistics like those of BART's decoder, whose first rows are unlike the rest."""

from dataclasses import replace

import pytest
import torch

from hwsim import Numerics
from hwsim.quantization.calibration.calibrate import prepare
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.calibration.sinks import weigh_sinks
from hwsim.quantization.recipes import for_model
from tests.tiny_models import tiny_example, tiny_model

IS_SINK = torch.arange(400) < 160


def prepared(family):
    numerics = for_model(Numerics(token_ranges=True), tiny_model(family))
    return *prepare(tiny_model(family), numerics, [tiny_example(family)]), numerics


def encodings(name, plant, measured_costs):
    """A tensor's encoding without and with `weigh_sinks`, if `plant` shapes its random rows."""
    network, statistics, numerics = prepared("bart")
    channels, generator = network.channels[name], torch.Generator().manual_seed(0)
    x = plant(torch.randn(len(IS_SINK), channels, generator=generator))
    statistics[name] = replace(
        statistics[name],
        rows=torch.tensor(len(x)),
        mean=x.mean(0),
        lowest=x.amin(0),
        highest=x.amax(0),
        sample=x,
        row_costs=0.1 + 0.9 * measured_costs / measured_costs.mean(),
        channel_costs=torch.ones(channels),
        extreme_cost=torch.ones(()),
        centre=torch.empty(0),
    )
    both = statistics, weigh_sinks(network, statistics)
    return [choose_encodings(network, each, numerics)[name] for each in both]


def test_tiny_values_get_a_finer_step_only_if_they_matter_most():
    def plant(x):
        return x * torch.where(IS_SINK, 0.02, 1)[:, None]

    plain, weighed = encodings("decoder.0.self.v", plant, torch.where(IS_SINK, 1, 1e-4))
    assert (weighed.step < 0.8 * plain.step).all()
    plain, weighed = encodings("decoder.0.self.v", plant, torch.where(IS_SINK, 1, 0.1))
    assert torch.equal(weighed.step, plain.step)


def test_massive_rows_that_hardly_matter_do_not_move_the_centre():
    def plant(x):
        x[IS_SINK, 3] = 200
        return x

    plain, weighed = encodings("decoder.0.ffn.act_range", plant, torch.where(IS_SINK, 1e-4, 1))
    assert plain.offset[3] > 75
    assert weighed.offset.abs().max() < 2


@pytest.mark.parametrize("family", ["bart", "t5", "marian", "gpt2", "llama", "bert"])
def test_only_bart_has_its_sinks_weighed(family):
    _, statistics, _ = prepared(family)
    assert any(len(each.centre) for each in statistics.values()) == (family == "bart")
