"""The check of `make soc`: one accelerator and one firmware run a tiny model of each task."""

from pathlib import Path
from typing import Any

import hwsim
from examples.litex_soc.running import run_on_soc
from examples.litex_soc.steps import Failure
from examples.litex_soc.tables import total
from hwsim import progress
from hwsim.circuit.hardware import Hardware
from tests.tiny_models import SENTENCES, tiny_checkpoint

# The example's accelerator lacks the units that two of these families get by default.
_PLAIN = {
    "token_ranges": False,
    "runtime_rotation": False,
    "hidden_rotation": False,
    "probability_passes": 1,
}
MODELS = {
    "t5-gated": hwsim.Numerics(weight_bits=8, activation_bits=8),
    "gpt2": hwsim.Numerics(weight_bits=5, activation_bits=7, **_PLAIN),
    "distilbert": hwsim.Numerics(weight_bits=6, activation_bits=6, **_PLAIN),
}
# Models this small have short instructions, whose cycles the estimate predicts less well.
TOLERANCE = 0.15


def check_tiny_models(hardware: Hardware, folder: Path) -> dict[str, dict[str, Any]]:
    """The figures of each model, whose weights are random."""
    runs = {}
    for family, numerics in MODELS.items():
        name = f"{family} at w{numerics.weight_bits}a{numerics.activation_bits}"
        progress.note(f"== A tiny {name}")
        checkpoint = tiny_checkpoint(family, numerics)
        new_tokens = 12 if checkpoint.architecture.task == "language_model" else None
        _, runs[name] = run_on_soc(checkpoint, SENTENCES[:2], hardware, folder, new_tokens)
        cycles = total(runs[name]["lines"])
        if abs(cycles["accelerator_cycles"] / cycles["estimated_cycles"] - 1) > TOLERANCE:
            raise Failure(
                f"it took {cycles['accelerator_cycles']:,} cycles, which is over {TOLERANCE:.0%} "
                f"from the estimate of {cycles['estimated_cycles']:,}"
            )
    return runs
