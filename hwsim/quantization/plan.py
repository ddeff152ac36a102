"""What the quantizer has decided, still in real numbers. Lowering turns it into integers."""

from dataclasses import dataclass

from torch import Tensor

from hwsim.ir.formats import Format
from hwsim.models.network import Network


@dataclass(frozen=True, eq=False)
class Encoding:
    """A code stands for `step * (code - zero) + offset`, by channel or with one value for all.

    Channel equalization is nothing but a step for each channel, and centring an offset: the
    producer's requantizer applies them, and the readers' weights and biases undo them.
    """

    format: Format
    step: Tensor
    offset: Tensor
    # With a range for each token: the share of a row's peak that its codes cover.
    coverage: float = 1.0


@dataclass(frozen=True, eq=False)
class WeightCodes:
    """A matrix whose real entries are `step[row] * (code - zero) / input_step[column]`.

    So `step` is what one unit of the accumulator is worth.
    """

    codes: Tensor
    format: Format
    step: Tensor
    input_step: Tensor

    def real(self) -> Tensor:
        return (self.codes.float() - self.format.zero) * self.step[:, None] / self.input_step


@dataclass(frozen=True, eq=False)
class Plan:
    """A linear layer computes `weights.real() @ (x - x's offset) + bias`.

    A tied table is one `WeightCodes` object under several names.
    """

    network: Network
    encodings: dict[str, Encoding]
    weights: dict[str, WeightCodes]
    biases: dict[str, Tensor]
    # Each result's standard deviation by channel: the natural unit for a change to its bias.
    spreads: dict[str, Tensor]
    # A token whose embedding is next to zero. A norm would magnify any error of centring in it.
    zero_token: int | None = None
