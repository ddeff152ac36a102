import pytest
import torch

from hwsim import Learning, Numerics, parallel, quantize
from hwsim.quantization.calibration.calibrate import prepare
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.calibration.observation import observe
from hwsim.quantization.transforms.heads import balance_heads
from tests.tiny_models import tiny_calibration, tiny_model


@pytest.mark.parametrize("family", ["marian", "qwen2", "bert"])
def test_balancing_on_the_way_sees_what_the_balanced_network_gives(family):
    model = tiny_model(family)
    examples, positions = calibration_examples(model, tiny_calibration())[:40], 64
    found = observe(model.network, examples, positions, balancing=True, covariances=True)
    wanted = observe(balance_heads(model.network, found), examples, positions, covariances=True)
    assert found.keys() == wanted.keys()
    for name, summary in wanted.items():
        parts = (
            (s.mean, s.variance, s.lowest, s.highest, s.covariance())
            for s in (found[name], summary)
        )
        torch.testing.assert_close(*parts, atol=1e-3, rtol=1e-3, msg=name)


def test_widths_share_a_preparation_and_other_stages_do_not():
    model = tiny_model()
    examples = calibration_examples(model, tiny_calibration())
    settings = [{"weight_bits": 4}, {"activation_bits": 12}, {"token_ranges": True}]
    first, second, ranged = (prepare(model, Numerics(**each), examples)[0] for each in settings)
    assert first is second
    assert len(ranged.nodes) > len(first.nodes)


def test_the_number_of_threads_changes_no_bit(tmp_path, monkeypatch):
    digests, learning = set(), Learning(steps=2, fine_tune=True)
    for threads in (1, 3):
        monkeypatch.setenv("HWSIM_CACHE", str(tmp_path / str(threads)))
        with parallel.cores(threads):
            made = quantize(
                tiny_model(), Numerics(), calibration=tiny_calibration(), learning=learning
            )
        digests.add(made.digest)
    assert len(digests) == 1
