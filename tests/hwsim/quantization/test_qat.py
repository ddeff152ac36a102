import math
from itertools import count

import pytest
import torch
from torch.nn import functional

from hwsim import InputError, Learning, Numerics, quantize
from hwsim.backends.reference import executor
from hwsim.explore.divergence import divergence, token_divergences
from hwsim.files.corpus import read_lines
from hwsim.ir import graph as g
from hwsim.models.forward import Forward
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.lowering import lower
from hwsim.quantization.qat import distillation
from hwsim.quantization.qat.fake_quant import Emulation
from hwsim.quantization.qat.training_text import training_sample
from hwsim.quantization.recipes import for_model
from hwsim.quantization.transforms.vocabulary import without_banned
from tests.hwsim.quantization.integer_kl import integer_kl
from tests.tiny_models import SENTENCES, tiny_calibration, tiny_checkpoint, tiny_model


def both(bits, **settings):
    return Numerics(weight_bits=bits, activation_bits=bits, **settings)


def learned(numerics, family="marian", **options):
    learning = Learning(**options)
    return quantize(tiny_model(family), numerics, calibration=tiny_calibration(), learning=learning)


@pytest.mark.parametrize(
    ("family", "numerics", "fine_tune"),
    [
        ("t5", both(4), False),
        ("t5", both(4, scheme="uniform"), False),
        ("t5-gated", both(4, token_ranges=True, runtime_rotation=True), False),
        ("marian", both(4, scheme="uniform"), True),
        # These have token ranges, whose reciprocals the emulation takes to be exact.
        ("bart", both(4, reciprocal_bits=16), True),
        ("bert", both(4, reciprocal_bits=16), True),
        ("marian", both(4, multiplier_bits=1), False),
        ("marian-swish", both(4, rounding="floor"), False),
        ("t5", both(4, weight_block=16), True),
        ("llama", both(4, weight_block=8, probability_passes=2), False),
        ("llama", both(4, scheme="uniform"), True),
        ("gpt2", both(4, microscaling=True), True),
        ("qwen2", both(4, microscaling=True, rounding="half_even"), False),
        ("distilbert", both(4, scheme="uniform"), False),
    ],
    ids=lambda value: getattr(value, "name", value),
)
@torch.no_grad()
def test_what_is_learned_is_what_the_datapath_runs(family, numerics, fine_tune):
    """With every parameter moved, the integer model stays with the emulation.

    One code that rounds the other way changes all later ones, so the median token is compared.
    """
    model = tiny_model(family)
    examples = calibration_examples(model, tiny_calibration())
    numerics = for_model(numerics, model)
    emulation = Emulation(calibrate(model, numerics, examples), numerics, fine_tune, "cpu")
    generator = torch.Generator().manual_seed(0)
    for parameter in emulation.state.parameters():
        if parameter.requires_grad:
            parameter += 0.15 * torch.randn(parameter.shape, generator=generator)
    graph, _ = lower(emulation.plan(), numerics)

    short = [tuple(side[: 3 - i] for i, side in enumerate(example)) for example in examples]
    codes = [torch.tensor(executor.trace(graph, *example)[g.LOGITS].codes) for example in short]
    integer = torch.cat(codes).double() * math.log(2) / 2**graph.logit_fraction_bits
    gap = token_divergences(emulation.logits(short).double(), integer).median()
    loss = token_divergences(Forward(model.network).logits(short).double(), integer).median()
    assert gap < 0.01 * loss


def test_learning_lowers_the_divergence_and_fine_tuning_lowers_it_further():
    numerics, model = both(4, scheme="uniform"), tiny_model("marian")
    checkpoints = [
        tiny_checkpoint("marian", numerics),
        learned(numerics, steps=30),
        learned(numerics, steps=30, fine_tune=True),
    ]
    calibrated, bounds, weights = (
        divergence(model, checkpoint, read_lines(tiny_calibration())) for checkpoint in checkpoints
    )
    assert calibrated > bounds > weights


@pytest.mark.parametrize(
    ("family", "numerics"),
    [("llama", both(4, weight_block=8)), ("bert", both(3))],
    ids=["lm", "bert"],
)
def test_other_tasks_learn_from_their_own_kind_of_text(family, numerics):
    model = tiny_model(family)
    examples = calibration_examples(model, tiny_calibration())
    before = integer_kl(model, tiny_checkpoint(family, numerics), examples)
    assert integer_kl(model, learned(numerics, family, steps=30, fine_tune=True), examples) < before


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_each_file_is_learned_from_and_translations_are_refused(family, tmp_path):
    model, paths = tiny_model(family), [tmp_path / "a.txt", tmp_path / "b.txt"]
    for path in paths:
        path.write_text(f"{path.stem} " * 20)
    sample = training_sample(model, Learning(steps=3, text=paths), None)
    texts = [model.tokenizer.decode_text(tokens) for (tokens,) in sample]
    assert {letter for text in texts for letter in text.split()} == {"a", "b"}
    with pytest.raises(InputError, match="does not translate: leave out --learn-targets"):
        training_sample(model, Learning(text=paths, targets=paths, fine_tune=True), None)


def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, monkeypatch):
    unbroken = learned(both(5), steps=4, fine_tune=True)
    monkeypatch.setenv("HWSIM_CACHE", str(tmp_path))
    monkeypatch.setattr(distillation, "_SECONDS_BETWEEN_SAVES", 0)
    calls, slope = count(1), distillation.loss_slope

    def interrupted_once(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return slope(*arguments)

    monkeypatch.setattr(distillation, "loss_slope", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        learned(both(5), steps=4, fine_tune=True)
    assert learned(both(5), steps=4, fine_tune=True).digest == unbroken.digest
    assert next(calls) == 6  # Only the step that was interrupted has been done twice.


@pytest.mark.parametrize("references", [[], [3, 0, 5, 1, 1, 6]])
def test_the_slope_is_the_gradient_of_the_loss(references):
    given, wanted = 3 * torch.randn(2, 6, 7, generator=torch.Generator().manual_seed(0))
    log_q, log_p = (
        without_banned(x, [0]).log_softmax(-1) for x in (given.requires_grad_(), wanted)
    )
    loss = kl = functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
    if references:
        loss = 0.9 * kl + 0.1 * functional.nll_loss(log_q, torch.tensor(references), ignore_index=0)
    slope, divergence = distillation.loss_slope(given.detach(), wanted, references, [0])
    torch.testing.assert_close(slope, torch.autograd.grad(loss, given)[0])
    assert divergence == pytest.approx(kl.item(), rel=1e-5)


def test_the_seed_and_the_translations_matter(tmp_path):
    source, target = tmp_path / "text.en", tmp_path / "text.de"
    source.write_text("\n".join(SENTENCES))
    target.write_text("Das Haus ist wunderbar.\nEs regnete.\nDie Preise stiegen wieder.")
    runs = [{}, {"seed": 1}, {"text": source}, {"text": source, "targets": target}]
    assert len({learned(both(5), steps=2, fine_tune=True, **run).digest for run in runs}) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "at least 1"),
        ({"device": "gpu"}, "not a device"),
        ({"device": "cuda:99"}, "no GPU"),
        ({"text": "a", "targets": "b"}, "add --fine-tune"),
        ({"targets": "b", "fine_tune": True}, "one --learn-targets file for each"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Learning(**options)
