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
    from hwsim.cost.estimate import estimate, estimate_config
    from hwsim.design import Design, Machine, Numerics, load_design
    from hwsim.explore.search.search import search
    from hwsim.explore.sweep import sweep
    from hwsim.export.generate import generate
    from hwsim.ir.checkpoint import load_checkpoint
    from hwsim.models.loading import load_model
    from hwsim.quantization.qat.options import Learning
    from hwsim.quantization.quantizer import quantize
    from hwsim.report.rendering import write_report
    from hwsim.results.records import load_results
    from hwsim.synthesis.characterization import characterise
    from hwsim.synthesis.synthesize import synthesize
    from hwsim.tasks.translation.translate import translate
    from hwsim.verification.check import verify
    from hwsim.verification.crosscheck.comparison import compare
    from hwsim.verification.crosscheck.module import verify_module
    from hwsim.verification.crosscheck.vectors import write_vectors
    from hwsim.verification.formal.prove import prove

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
    "cost.estimate": ("estimate", "estimate_config"),
    "design": ("Design", "Machine", "Numerics", "load_design"),
    "explore.search.search": ("search",),
    "explore.sweep": ("sweep",),
    "export.generate": ("generate",),
    "ir.checkpoint": ("load_checkpoint",),
    "models.loading": ("load_model",),
    "quantization.qat.options": ("Learning",),
    "quantization.quantizer": ("quantize",),
    "report.rendering": ("write_report",),
    "results.records": ("load_results",),
    "synthesis.characterization": ("characterise",),
    "synthesis.synthesize": ("synthesize",),
    "tasks.translation.translate": ("translate",),
    "verification.check": ("verify",),
    "verification.crosscheck.comparison": ("compare",),
    "verification.crosscheck.module": ("verify_module",),
    "verification.crosscheck.vectors": ("write_vectors",),
    "verification.formal.prove": ("prove",),
}

if not TYPE_CHECKING:  # hidden, so that a type checker still finds a misspelt name

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"hwsim.{module}"), name)
        raise AttributeError(f"module 'hwsim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
