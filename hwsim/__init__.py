"""Co-design of Transformer accelerators.

    import hwsim

    results = hwsim.sweep(bits=[6, 8], out="out")
    checkpoint = hwsim.load_checkpoint("out/points/w6a6/checkpoint.safetensors")
    hwsim.translate(checkpoint, ["The house is wonderful."]).translations

The names in `__all__` are the public interface. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hwsim.errors import AcceleratorError, CrashError, InputError, MissingProgramError

if TYPE_CHECKING:
    from hwsim.checkpoint import load_checkpoint
    from hwsim.cost import estimate, estimate_config
    from hwsim.crosscheck import compare, verify_module, write_vectors
    from hwsim.design import Design, Machine, Numerics, load_design
    from hwsim.exploration import sweep
    from hwsim.formal import prove
    from hwsim.hardware import generate, verify
    from hwsim.models import load_model
    from hwsim.optimisation import search
    from hwsim.quantization import Learning, quantize
    from hwsim.report import load_results, write_report
    from hwsim.synthesis import characterise, synthesize
    from hwsim.translation import translate

__version__ = "0.1.0"

__all__ = [
    "AcceleratorError",
    "CrashError",
    "Design",
    "InputError",
    "Learning",
    "Machine",
    "MissingProgramError",
    "Numerics",
    "characterise",
    "compare",
    "estimate",
    "estimate_config",
    "generate",
    "load_checkpoint",
    "load_design",
    "load_model",
    "load_results",
    "prove",
    "quantize",
    "search",
    "sweep",
    "synthesize",
    "translate",
    "verify",
    "verify_module",
    "write_report",
    "write_vectors",
]

_NAMES_IN = {
    "checkpoint": ("load_checkpoint",),
    "cost": ("estimate", "estimate_config"),
    "crosscheck": ("compare", "verify_module", "write_vectors"),
    "design": ("Design", "Machine", "Numerics", "load_design"),
    "exploration": ("sweep",),
    "formal": ("prove",),
    "hardware": ("generate", "verify"),
    "models": ("load_model",),
    "optimisation": ("search",),
    "quantization": ("Learning", "quantize"),
    "report": ("load_results", "write_report"),
    "synthesis": ("characterise", "synthesize"),
    "translation": ("translate",),
}

if not TYPE_CHECKING:  # hidden, so that a type checker still finds a misspelt name

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"hwsim.{module}"), name)
        raise AttributeError(f"module 'hwsim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
