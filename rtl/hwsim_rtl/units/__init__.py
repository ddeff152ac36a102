"""The accelerator's units beside the array. Each has only valid/ready streams, and works alone.

A job is a block of rows, and its elements come `lanes` to a beat. A unit that needs several passes
keeps no copy: the block is sent once for each pass. `cycles` counts from one job's transfer to the
next one's, if no stream stalls.
"""

from hwsim_rtl.units.activation import Activation, ActivationConfig
from hwsim_rtl.units.append import Append, AppendConfig
from hwsim_rtl.units.argmax import Argmax, ArgmaxConfig
from hwsim_rtl.units.block_range import BlockRange, BlockRangeConfig
from hwsim_rtl.units.elementwise import Elementwise, ElementwiseConfig
from hwsim_rtl.units.gather import Gather, GatherConfig
from hwsim_rtl.units.hadamard import Hadamard, HadamardConfig
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.norm import Norm, NormConfig
from hwsim_rtl.units.rotary import Rotary, RotaryConfig
from hwsim_rtl.units.softmax import Softmax, SoftmaxConfig
from hwsim_rtl.units.token_range import TokenRange, TokenRangeConfig

__all__ = [
    "Activation",
    "ActivationConfig",
    "Append",
    "AppendConfig",
    "Argmax",
    "ArgmaxConfig",
    "BlockRange",
    "BlockRangeConfig",
    "Elementwise",
    "ElementwiseConfig",
    "Gather",
    "GatherConfig",
    "Hadamard",
    "HadamardConfig",
    "Multipliers",
    "Norm",
    "NormConfig",
    "Rotary",
    "RotaryConfig",
    "Softmax",
    "SoftmaxConfig",
    "TokenRange",
    "TokenRangeConfig",
]
