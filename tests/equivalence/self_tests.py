"""Shortens the accelerator's self-test, since Icarus takes up to a minute over all of it."""

from hwsim.verification.stimulus import accelerator

# In the order of `self_test_scripts`. The T5's script also has the errors and a reset.
MODELS = ("t5", "bart", "language model", "classifier")


def keep_self_tests(monkeypatch, models):
    make = accelerator.self_test_scripts

    def kept(*given):
        scripts = dict(zip(MODELS, make(*given), strict=True))
        return [scripts[model] for model in models]

    monkeypatch.setattr(accelerator, "self_test_scripts", kept)
