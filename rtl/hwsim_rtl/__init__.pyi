# The public names. lazy_loader reads this file too, and imports each when it is first used.
from . import units as units
from .accelerator import Accelerator as Accelerator
from .accelerator import AcceleratorConfig as AcceleratorConfig
from .array import MacArray as MacArray
from .array_config import ArrayConfig as ArrayConfig
from .blocks import BlockConfig as BlockConfig
from .requantizer import RequantizerConfig as RequantizerConfig
from .verilog import Verilog as Verilog
from .verilog import emit as emit
