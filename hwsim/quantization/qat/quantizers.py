"""Quantizers whose bounds learn by gradient descent, through a straight-through estimator.

The bounds are `step * (lowest - zero)` and `step * (highest - zero)`. They are learned as the
logarithm of the step's growth and as the zero point's move, in halves of the range.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hwsim.design.numerics import Rounding
from hwsim.ir.formats import Format
from hwsim.quantization.plan import ALL_ROWS, Encoding, WeightCodes
from hwsim.quantization.weights import with_codes

# Power-of-two scales give exact ties and exact integers, which float32 misses by less than this.
_NUDGE = 1e-4


def _round(x: Tensor, rounding: Rounding) -> Tensor:
    match rounding:
        case "half_even":
            return x.round()
        case "half_up":
            return (x + (_NUDGE + 0.5)).floor_()
        case "floor":
            return (x + _NUDGE).floor_()
        case "half_away":
            return _round(x.abs(), "half_up").copysign_(x)
        case "toward_zero":
            return _round(x.abs(), "floor").copysign_(x)


class _RoundAndClip(torch.autograd.Function):
    """`clamp(round(x / growth), lower, upper) * growth`, for integer bounds."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, growth: Tensor, lower: Tensor, upper: Tensor, rounding: Rounding
    ) -> Tensor:
        scaled = x / growth
        rounded = _round(scaled, rounding)
        codes = rounded.clamp(float(lower), float(upper))
        # The sign of `excess` tells which bound, if either, clipped each element.
        excess = rounded.sub_(codes).sign_()
        context.save_for_backward(scaled, codes, excess, growth)
        return codes * growth

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        scaled, codes, excess, growth = context.saved_tensors
        clipped = gradient * excess
        passed = torch.addcmul(gradient, clipped, excess, value=-1)
        for_growth = _dot(gradient, codes) - _dot(passed, scaled)
        both, difference = _dot(clipped, excess) * growth, clipped.sum() * growth
        return passed, for_growth, (both - difference) / 2, (both + difference) / 2, None


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.dot(a.reshape(-1), b.reshape(-1))


def _straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    return rounded.detach() + (x - x.detach())


class _Bounds(nn.Module):
    def __init__(self, code_format: Format, learns_step: bool, learns_zero: bool) -> None:
        super().__init__()
        self.start_format = code_format
        self.log_growth = nn.Parameter(torch.zeros(()), requires_grad=learns_step)
        # An unsigned tensor keeps its zero point at 0, which is what makes ReLU of saturation.
        self.zero_move = nn.Parameter(torch.zeros(()), learns_zero and code_format.signed)

    def zero(self) -> Tensor:
        start = self.start_format
        zero = (start.zero + self.zero_move * 2 ** (start.bits - 1)).clamp(
            start.lowest, start.highest
        )
        return _straight_through(zero, zero.round())

    def quantize(self, x: Tensor, rounding: Rounding = "half_even") -> Tensor:
        """Round `x`, which is in units of the starting step."""
        start, zero = self.start_format, self.zero()
        bounds = start.lowest - zero, start.highest - zero
        rounded: Tensor = _RoundAndClip.apply(x, self.log_growth.exp(), *bounds, rounding)
        return rounded

    def growth(self) -> float:
        return float(self.log_growth.detach().exp())

    def format(self) -> Format:
        return replace(self.start_format, zero=int(self.zero()))


class ActivationQuantizer(_Bounds):
    step: Tensor
    offset: Tensor

    def __init__(
        self,
        start: Encoding,
        rounding: Rounding,
        by_token: bool,
        learns_step: bool,
        learns_zero: bool,
    ) -> None:
        super().__init__(start.format, learns_step, learns_zero and not by_token)
        self.start, self.rounding, self.by_token = start, rounding, by_token
        self.register_buffer("step", start.step, persistent=False)
        self.register_buffer("offset", start.offset, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        step = self.step * self._token_steps(x) if self.by_token else self.step
        return torch.addcmul(
            self.offset, self.quantize((x - self.offset) / step, self.rounding), step
        )

    @torch.no_grad()
    def _token_steps(self, x: Tensor) -> Tensor:
        """Each row's whole number of steps, less the growth that `quantize` applies."""
        growth = self.log_growth.exp()
        peak = ((x - self.offset) / self.step).abs().amax(1, keepdim=True)
        steps = peak * self.start.coverage * growth / self.start_format.highest
        return (steps.floor() + 1).clamp(max=self.start.most_steps) / growth

    def growth(self) -> float:
        """With a range for each token, it is the coverage that grows and not the step."""
        return 1.0 if self.by_token else super().growth()

    def encoding(self) -> Encoding:
        if self.by_token:
            return replace(self.start, coverage=self.start.coverage * super().growth())
        return replace(self.start, format=self.format(), step=self.start.step * self.growth())


class WeightQuantizer(_Bounds):
    """`uniform` rounds the weights afresh as the tensor's bounds move.

    `tuned` keeps its error-compensated codes, and each row's bounds carry them along. With
    `fine_tune` the weights themselves move too. Block scales stay as they are.
    """

    step: Tensor
    input_step: Tensor
    factors: Tensor | None

    def __init__(
        self, start: WeightCodes, matrix: Tensor, tuned: bool, fine_tune: bool, learns_step: bool
    ) -> None:
        super().__init__(start.format, learns_step and not tuned, not tuned)
        self.start, self.rounds = start, fine_tune or not tuned
        self.register_buffer("step", start.step, persistent=False)
        self.register_buffer("input_step", start.input_step, persistent=False)
        factors = start.factors().byte() if start.blocks else None
        self.register_buffer("factors", factors, persistent=False)
        self.log_row_growth = nn.Parameter(torch.zeros(len(start.step)), learns_step and tuned)
        unrounded = start.unrounded(matrix)
        latent = start.codes.float() if tuned else unrounded
        if tuned and fine_tune:
            # Start from the compensated codes, each leaning towards the float weight.
            latent += (unrounded - latent).clamp(-0.45, 0.45)
        self.latent = nn.Parameter(latent, requires_grad=fine_tune)

    def project(self, x: Tensor) -> Tensor:
        return (x / self.input_step) @ self._integers().T * self._row_steps()

    def round_bias(self, bias: Tensor, input_growth: float) -> Tensor:
        """The datapath adds a bias to the accumulator, so it is a whole number of its units."""
        unit = self._row_steps() * (self.growth() * input_growth)
        return _straight_through(bias, (bias / unit).round() * unit)

    def rows(self, indices: Tensor) -> Tensor:
        steps = self._row_steps().expand(len(self.latent))[indices, None]
        return self._integers(indices) * steps / self.input_step

    def codes(self) -> WeightCodes:
        step = self._row_steps().cpu() * self.growth()
        codes = (self.latent.cpu() / self.growth()).round() + self.format().zero
        return with_codes(replace(self.start, format=self.format(), step=step), codes)

    def _integers(self, rows: Tensor | slice = ALL_ROWS) -> Tensor:
        codes = self.quantize(self.latent[rows]) if self.rounds else self.latent[rows]
        return codes if self.factors is None else codes * self.factors[rows]

    def _row_steps(self) -> Tensor:
        return self.step * self.log_row_growth.exp()
