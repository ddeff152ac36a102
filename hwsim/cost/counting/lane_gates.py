"""The gates of the units that have lanes: so many in each lane, and so many for the whole unit."""

from hwsim_rtl import BlockConfig, RequantizerConfig, units
from hwsim_rtl.arithmetic import CODE_BITS, INTERMEDIATE_BITS, SHIFT_BITS
from hwsim_rtl.units.hadamard import LONG_DELAY
from hwsim_rtl.units.norm import EPSILON_BITS, MEAN_SHIFT
from hwsim_rtl.units.rotary import ANGLE_BITS
from hwsim_rtl.units.rows import COLUMNS_BITS

# Rough sizes in two-input NANDs: a partial product with its adder, and a bit of a register, of an
# adder, of a two-way multiplexer and of a barrel shifter.
PRODUCT, REGISTER, ADDER, MUX, SHIFTER = 8, 6, 9, 3, 16
_STAGE = REGISTER + ADDER
# A bit of a serial divider or root: a remainder and an operand that load or step.
_SERIAL = 2 * (REGISTER + MUX) + ADDER


def requantizer(c: RequantizerConfig, value_bits: int, row_bits: int = 0) -> float:
    """One lane's."""
    biased = max(value_bits + row_bits, c.bias_bits)
    wide = min(biased + c.multiplier_bits, INTERMEDIATE_BITS)
    products = value_bits * row_bits + biased * c.multiplier_bits
    return products * PRODUCT + (2 * biased + 2 * wide) * _STAGE + wide * SHIFTER


def scaler(c: BlockConfig, bits: int) -> float:
    """What applies a block's scale to a value of so many bits: a multiplier, or a shifter."""
    if c.scaling == "multiplier":
        return bits * (c.scale_bits + 1) * PRODUCT
    return (bits + c.factor_bits / 2) * c.factor_bits.bit_length() * MUX


def elementwise(c: units.ElementwiseConfig) -> float:
    """With the multipliers that the activation, norm and token range units share."""
    x = c.code_bits + 2
    multipliers = x * (x * PRODUCT + 4 * REGISTER) + requantizer(c.requantizer, 2 * c.code_bits)
    adder = 2 * x * _STAGE + 2 * INTERMEDIATE_BITS * (REGISTER + SHIFTER)
    sharing = 2 * (2 * x + 2 * INTERMEDIATE_BITS) * MUX
    lane = multipliers + adder + sharing + 2 * _constant_bits(c.requantizer) * REGISTER
    return (c.lanes or 1) * lane + (2 * x + 100) * _STAGE


def activation(c: units.ActivationConfig) -> float:
    interpolation = (c.code_bits + c.knot_bits) * (3 * _STAGE + SHIFTER)
    lane: float = interpolation + 6 * _constant_bits(c.requantizer) * REGISTER
    if c.height_bits:
        lane += 2 * c.height_bits * MUX + c.requantizer.bias_bits * ADDER // 2
    return (c.lanes or 1) * (lane + c.requantizer.bias_bits * ADDER) + 80 * _STAGE


def norm(c: units.NormConfig) -> float:
    x, n = c.code_bits + 2, c.norm_bits
    lane = 2 * (c.bias_bits + n + SHIFT_BITS) * REGISTER + x * (ADDER + MUX) + (n + 6) * SHIFTER
    sum_of_squares = EPSILON_BITS * (3 * REGISTER + ADDER + MUX + SHIFTER)
    serial = (x + COLUMNS_BITS + MEAN_SHIFT // 2 + 3 * n) * _SERIAL
    return _with_tree(c.lanes, lane, 2 * x * _STAGE) + sum_of_squares + serial + 80 * _STAGE


def softmax(c: units.SoftmaxConfig) -> float:
    lane = c.score_bits * (_STAGE + ADDER + SHIFTER // 2) + c.exponential_bits * (_STAGE + SHIFTER)
    node = c.score_bits * (_STAGE + MUX) + c.probability_bits * _STAGE
    sum_bits = c.probability_bits + COLUMNS_BITS
    stages = c.reciprocal_bits if c.row_spacing == 1 else 1
    divider = stages * sum_bits * (2 * REGISTER + ADDER + MUX)
    return _with_tree(c.lanes, lane, node) + divider + (c.score_bits + sum_bits + 80) * _STAGE


def token_range(c: units.TokenRangeConfig) -> float:
    """Without the multipliers that it shares."""
    x, r = c.code_bits, c.reciprocal_bits
    lane = x * (ADDER + 2 * MUX)
    step = x * c.multiplier_bits * PRODUCT + (x + c.multiplier_bits) * (REGISTER + SHIFTER)
    divider = r * _SERIAL if c.row_spacing > 1 else r * (c.step_bits * _SERIAL + r * REGISTER)
    return _with_tree(c.lanes, lane, x * (_STAGE + MUX)) + step + divider + 100 * _STAGE


def block_range(c: units.BlockRangeConfig) -> float:
    x, waiting = c.code_bits, c.block_beats + 2
    lane = x * (waiting * REGISTER + 2 * _STAGE + (c.exponent_bits + 2) * MUX)
    block = x * _STAGE + (c.exponent_bits + 3) * waiting * (REGISTER + MUX)
    return (c.lanes or 1) * lane + c.beat_blocks * block + 30 * _STAGE


def hadamard(c: units.HadamardConfig) -> float:
    """Without the multipliers that it shares."""
    butterflies = sum(bits for _, bits in c.stages) * (_STAGE + MUX)
    lines = sum(
        bits * (ADDER + MUX + beats * REGISTER * (beats < LONG_DELAY)) for beats, bits in c.delays
    )
    ends = c.code_bits * _STAGE + c.requantizer.bias_bits * ADDER
    return (c.lanes or 1) * (butterflies + lines + ends) + 100 * _STAGE


def rotary(c: units.RotaryConfig) -> float:
    """Without the multipliers that it shares. One lane holds three elements, to pair them."""
    x, constants = c.code_bits + 1, _constant_bits(c.requantizer)
    held = (x + ANGLE_BITS + constants) * (REGISTER if c.pair_beats == 1 else 3 * REGISTER + MUX)
    choice = x * (ADDER + MUX) + (x + ANGLE_BITS) * MUX
    total = 3 * constants * REGISTER + c.requantizer.bias_bits * (ADDER + MUX)
    return (c.lanes or 1) * (held + choice + total) + 50 * _STAGE


def gather(c: units.GatherConfig) -> float:
    scalers = (c.result_lanes or 1) * scaler(c.blocks, c.weight_bits + 1) if c.blocks else 0
    return c.lanes * c.weight_bits * MUX + scalers + 20 * _STAGE


def argmax(c: units.ArgmaxConfig) -> float:
    return _with_tree(c.lanes, 0, CODE_BITS * (_STAGE + MUX)) + 4 * CODE_BITS * _STAGE


def _with_tree(lanes: int | None, lane: float, node: float) -> float:
    """The lanes, and the tree that reduces them to one value."""
    return (lanes or 1) * (lane + node) - node


def _constant_bits(c: RequantizerConfig) -> int:
    return c.bias_bits + c.multiplier_bits + SHIFT_BITS
