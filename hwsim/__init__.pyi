# The public names. lazy_loader reads this file too, and imports each when it is first used.
from .circuit.hardware import load_hardware as load_hardware
from .cost.estimate import estimate as estimate
from .cost.estimate import estimate_config as estimate_config
from .design import Design as Design
from .design import Machine as Machine
from .design import Numerics as Numerics
from .design import load_design as load_design
from .errors import AcceleratorError as AcceleratorError
from .errors import CrashError as CrashError
from .errors import InputError as InputError
from .errors import MissingProgramError as MissingProgramError
from .explore.estimates import estimate_config_grid as estimate_config_grid
from .explore.estimates import estimate_grid as estimate_grid
from .explore.search.search import search as search
from .explore.sweep import sweep as sweep
from .export.compile import compile as compile
from .export.generate import generate as generate
from .ir.checkpoint import load_checkpoint as load_checkpoint
from .models.loading import load_model as load_model
from .quantization.qat.options import Learning as Learning
from .quantization.quantizer import quantize as quantize
from .report.notebook import load_results as load_results
from .report.rendering import write_report as write_report
from .synthesis.characterization.characterise import characterise as characterise
from .synthesis.synthesize import synthesize as synthesize
from .tasks.running import run as run
from .tasks.tracing import trace as trace
from .tasks.translation.translate import translate as translate
from .verification.check import verify as verify
from .verification.crosscheck.comparison import compare as compare
from .verification.crosscheck.module import verify_module as verify_module
from .verification.crosscheck.vectors import write_vectors as write_vectors
from .verification.formal.prove import prove as prove

__version__: str
