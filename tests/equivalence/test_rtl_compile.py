"""Other models and widths on one accelerator, from the Verilog in its folder."""

from dataclasses import replace

import numpy as np
import pytest

import hwsim
from hwsim import InputError, Numerics
from hwsim.backends import open_backend
from hwsim.backends.rtl.harness import build_harness, empty_device
from hwsim.cli import main
from hwsim.verification.stimulus.self_test import SEPARATOR, VOCABULARY, miniature
from tests.equivalence.c_drivers import System, field_of, shortened
from tests.tiny_models import tiny_checkpoint

MACHINE = ["--array=4x4", "--set=lanes=2", "--set=bus_bits=64", "--set=sram_kib=24"]
NARROW = {"residual_bits": 18, "score_bits": 14, "multiplier_bits": 12, "table_index_bits": 6}
NUMERICS = {
    "marian": Numerics(weight_bits=4, activation_bits=7, weight_block=8, **NARROW),
    "llama": Numerics(weight_bits=6, activation_bits=5, residual_bits=16, exponential_bits=12),
}
FAMILIES = ("t5", "bart", "gpt2", "llama", "distilbert")
TOKENS = 6
# Each setting's values, up to the hardware's own and a little beyond it.
CHOICES = {
    "weight_bits": range(2, 8),
    "activation_bits": range(3, 8),
    "kv_bits": (None, 3, 5, 7),
    "probability_bits": (None, 3, 7, 8, 14),
    "probability_passes": (1, 2),
    "residual_bits": (10, 13, 17, 18),
    "accumulator_bits": (None, None, 9, 14, 40),
    "multiplier_bits": (1, 5, 12, 16),
    "score_bits": (8, 13, 18),
    "table_index_bits": (2, 5, 8, 11),
    "exponential_bits": (5, 11, 16),
    "sum_bits": (None, 6, 32),
    "activation_table_bits": (2, 5, 8),
    "token_ranges": (False, True),
    "token_step_bits": (8, 10, 12),
    "runtime_rotation": (False, True),
    "hidden_rotation": (False, True),
    "weight_block": (None, None, 4, 8, 16),
}


@pytest.fixture(scope="module")
def checkpoints():
    return {family: shortened(tiny_checkpoint(family, n), 24) for family, n in NUMERICS.items()}


@pytest.fixture(scope="module")
def folder(checkpoints, tmp_path_factory):
    """The accelerator is in `npu`, and beside it is each checkpoint, under its family's name."""
    root = tmp_path_factory.mktemp("compile")
    for family, checkpoint in checkpoints.items():
        checkpoint.save(root / family)
    models = [f"--checkpoint={root / family}" for family in checkpoints]
    assert main(["generate", "--top=accelerator", *models, *MACHINE, f"--out={root / 'npu'}"]) == 0
    return root


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_accelerator_runs_a_translation_model_and_a_language_model(folder, checkpoints):
    """Each image goes through the C driver, as it would on a board."""
    npu, before = folder / "npu", contents(folder / "npu")
    verilog = "\n".join((npu / name).read_text() for name in (npu / "files.f").read_text().split())
    harness, tokens = build_harness(verilog, "hwsim_accelerator"), [20, 61, 14, 9, 3]
    for family, checkpoint in checkpoints.items():
        out = folder / f"{family}-image"
        assert main(["compile", str(folder / family), f"--hardware={npu}", f"--out={out}"]) == 0
        image = (out / "image.bin").read_bytes()
        golden = open_backend(checkpoint, "golden")
        if family == "marian":
            call, [expected] = "translate", golden.decode([tokens])
            assert image == before[npu / "image.bin"]
        else:
            call, [expected] = (
                "continue_prompt",
                golden.continue_prompts([tokens], max_new_tokens=6),
            )
        with empty_device(harness, int(field_of(image, "memory_bytes")[0]), 20) as accelerator:
            system = System(accelerator, {"image.bin": image}, cached=False)
            assert system.open() == "OK"
            # This compares a checksum of all the logits with the golden model's.
            assert system.call("self_test") == "OK"
            assert system.search(call, tokens, len(expected.tokens)) == list(expected.tokens)
    assert contents(npu) == before


def random_model(hardware, seed, choices=CHOICES, families=FAMILIES):
    """A miniature model, with random numerics that are valid but need not fit the hardware."""
    rng = np.random.default_rng(seed)
    own, family = hardware.circuit.design.numerics, families[seed % len(families)]
    while True:
        drawn = {key: values[rng.integers(len(values))] for key, values in choices.items()}
        if drawn.get("weight_block") is None and rng.random() < 0.25:
            drawn["scheme"] = "uniform"
        try:
            numerics, config = replace(own, **drawn), hardware.circuit.config
            return miniature(family, numerics, config, rng, TOKENS, max_position_embeddings=TOKENS)
        except InputError:
            continue


def results(backend, task):
    sequences = [[5, SEPARATOR, VOCABULARY - 1, 11], [8, 3]]
    if task == "translation":
        return backend.decode(sequences, hash_logits=True)
    if task == "language_model":
        return backend.continue_prompts(sequences, max_new_tokens=2, hash_logits=True)
    return backend.classify(sequences).tolist()


def is_refused_or_exact(hardware, checkpoint):
    """Returns the refusal, if there is one."""
    try:
        rtl = open_backend(checkpoint, "rtl", 1, hardware)
    except InputError as error:
        return str(error)
    task = checkpoint.architecture.task
    expected = results(open_backend(checkpoint, "golden"), task)
    assert results(rtl, task) == expected, (checkpoint.origin, checkpoint.numerics.name)
    return None


def test_a_random_model_is_refused_or_exact(folder):
    hardware = hwsim.load_hardware(folder / "npu")
    refusals = [is_refused_or_exact(hardware, random_model(hardware, seed)) for seed in range(15)]
    assert 6 <= refusals.count(None) < len(refusals)


def test_an_estimate_has_the_cycles_of_the_hardware_that_it_is_given(folder, checkpoints):
    hardware, checkpoint = hwsim.load_hardware(folder / "npu"), checkpoints["llama"]
    given = {"max_new_tokens": 2}
    counted = hwsim.run(checkpoint, ["Rain fell."], backend="rtl", machine=hardware, **given).cycles
    shared, own = (
        hwsim.estimate(checkpoint, ["Rain fell."], machine, **given)
        for machine in (hardware, hardware.machine)
    )
    assert counted == shared.cycles != own.cycles
