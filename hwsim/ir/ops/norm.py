"""RMSNorm, or LayerNorm if it is `centred`."""

from dataclasses import dataclass, field

from hwsim.design import Numerics
from hwsim.ir.formats import Array, peak_of, width_of
from hwsim.ir.ops.base import SHIFT_BITS, Operands, Operation
from hwsim.ir.ops.counts import Arithmetic, addition, multiplication


@dataclass(frozen=True, eq=False)
class Norm(Operation):
    kind = "norm"

    gain: Array
    bias: Array
    shift: Array
    centred: bool
    epsilon: int
    norm_bits: int
    # Whether the float layer has a bias. `bias` also takes in the result's offset.
    has_bias: bool = field(default=False, kw_only=True)

    def largest_intermediate(self, x: Operands) -> int:
        # Centring cannot raise a sum of squares by more than the rounding of the mean does.
        squares = x[0].channels * (x[0].format.peak + 2) ** 2 + self.epsilon
        return max(squares, (peak_of(self.gain) << (self.norm_bits + 5)) + peak_of(self.bias))

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        bias_bits = max(2 * self.norm_bits + 5, width_of(self.bias))
        return {"gain": self.norm_bits + 1, "bias": bias_bits, "shift": SHIFT_BITS}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        bits, n = x[0].format.bits, self.norm_bits
        centring = addition(bits) * 2 if self.centred else Arithmetic()
        variance = multiplication(bits, bits) + addition(2 * bits)
        normalizing = multiplication(bits, n) + addition(bits + n)
        gain_and_bias = multiplication(n + 5, n + 1) + addition(2 * n + 5) * 2
        return centring + variance + normalizing + gain_and_bias

    def row_arithmetic(self, x: Operands) -> Arithmetic:
        return addition(self.norm_bits) * (2 * self.norm_bits)

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_multiplies=3, float_adds=4 if self.centred else 1)

    def float_vectors(self) -> int:
        return 2 if self.has_bias else 1
