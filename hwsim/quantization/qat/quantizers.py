"""Quantizers whose bounds learn by gradient descent, through a straight-through estimator.

The bounds are `step * (lowest - zero)` and `step * (highest - zero)`. They are learned as the
logarithm of the step's growth and as the zero point's move, in halves of the range.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hwsim.design.numerics import Rounding
from hwsim.ir.formats import Format
from hwsim.models import network as n
from hwsim.models.matmul import matmul
from hwsim.quantization.plan import Encoding, Plan, WeightCodes
from hwsim.quantization.weight_scales import by_block
from hwsim.quantization.weights import with_codes

# Power-of-two scales give exact ties and exact integers, which float32 misses by less than this.
_NUDGE = 1e-4
_PIECE = 1 << 15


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
    """`clamp(round(x / growth), lower, upper) * growth`, for integer bounds.

    It goes a piece at a time, and rounds again for the gradient, to stay in the processor's cache.
    """

    @staticmethod
    def forward(
        context: Any, x: Tensor, growth: Tensor, lower: Tensor, upper: Tensor, rounding: Rounding
    ) -> Tensor:
        context.save_for_backward(x, growth)
        context.bounds, context.rounding = (float(lower), float(upper)), rounding
        result = x.new_empty(x.shape)
        for piece, out in zip(_pieces(x), _pieces(result), strict=True):
            torch.mul(_round(piece / growth, rounding).clamp_(*context.bounds), growth, out=out)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        x, growth = context.saved_tensors
        for_x, sums = x.new_empty(x.shape), []
        for piece, slope, passed in zip(*map(_pieces, (x, gradient, for_x)), strict=True):
            scaled = piece / growth
            rounded = _round(scaled, context.rounding)
            codes = rounded.clamp(*context.bounds)
            # The sign of `excess` tells which bound, if either, clipped each element.
            excess = rounded.sub_(codes).sign_()
            clipped = slope * excess
            torch.addcmul(slope, clipped, excess, value=-1, out=passed)
            sums += [slope @ codes - passed @ scaled, clipped @ excess, clipped.sum()]
        for_growth, both, difference = torch.stack(sums).view(-1, 3).sum(0)
        for_lower, for_upper = (both - difference) * growth / 2, (both + difference) * growth / 2
        return for_x, for_growth, for_lower, for_upper, None


def _pieces(x: Tensor) -> Sequence[Tensor]:
    return x.reshape(-1).split(_PIECE if x.is_cpu else x.numel())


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
    """Rounds a tensor whose steps are fixed before it runs."""

    step: Tensor
    offset: Tensor

    def __init__(
        self,
        start: Encoding,
        rounding: Rounding,
        learns_step: bool = False,
        learns_zero: bool = False,
    ) -> None:
        super().__init__(start.format, learns_step, learns_zero)
        self.start, self.rounding = start, rounding
        self.register_buffer("step", start.step, persistent=False)
        self.register_buffer("offset", start.offset, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        step = self._steps(x)
        return torch.addcmul(
            self.offset, self.quantize((x - self.offset) / step, self.rounding), step
        )

    def encoding(self) -> Encoding:
        return replace(self.start, format=self.format(), step=self.start.step * self.growth())

    def _steps(self, x: Tensor) -> Tensor:
        return self.step


class _TokenQuantizer(ActivationQuantizer):
    """With a range for each token, it is the coverage that grows and not the step."""

    def growth(self) -> float:
        return 1.0

    def encoding(self) -> Encoding:
        return replace(self.start, coverage=self.start.coverage * super().growth())

    @torch.no_grad()
    def _steps(self, x: Tensor) -> Tensor:
        """Each row's whole number of steps, less the growth that `quantize` applies."""
        growth = self.log_growth.exp()
        peak = ((x - self.offset) / self.step).abs().amax(1, keepdim=True)
        steps = peak * self.start.coverage * growth / self.start_format.highest
        return self.step * ((steps.floor() + 1).clamp(max=self.start.most_steps) / growth)


class _BlockQuantizer(ActivationQuantizer):
    """MX's rule sets each block's exponent, so there is nothing to learn."""

    def __init__(self, start: Encoding, rounding: Rounding, block: int, wide: Format) -> None:
        super().__init__(start, rounding)
        self.block, self.wide = block, wide

    def forward(self, x: Tensor) -> Tensor:
        # Its input is whole codes, and float32's error in them would decide the many ties.
        codes = (x - self.offset) / self.step
        codes = _straight_through(codes, codes.round().clamp(self.wide.lowest, self.wide.highest))
        peaks = by_block(codes.detach().abs(), self.block).amax(-1).clamp(max=self.wide.highest)
        exponents = (torch.frexp(peaks).exponent - (self.start_format.bits - 1)).clamp(min=0)
        factors = exponents.exp2().repeat_interleave(self.block, -1)[:, : x.shape[1]]
        rounded = self.quantize(codes / factors, self.rounding)
        return torch.addcmul(self.offset, rounded * factors, self.step)


def operand_quantizer(
    plan: Plan, name: str, rounding: Rounding, learns_step: bool = False, learns_zero: bool = False
) -> ActivationQuantizer:
    """The quantizer of a tensor that enters a matrix product."""
    node, encoding = plan.network.nodes[name], plan.encodings[name]
    match node:
        case n.BlockRange():
            wide = plan.encodings[node.inputs[0]].format
            return _BlockQuantizer(encoding, rounding, node.block, wide)
        case n.TokenRange():
            return _TokenQuantizer(encoding, rounding, learns_step)
        case n.Softmax():
            return ActivationQuantizer(encoding, rounding)
        case _:
            return ActivationQuantizer(encoding, rounding, learns_step, learns_zero)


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
        latent = start.codes.float() if tuned else start.unrounded(matrix)
        if tuned and fine_tune:
            # Start from the compensated codes, each leaning towards the float weight.
            latent += (start.unrounded(matrix) - latent).clamp(-0.45, 0.45)
        self.latent = nn.Parameter(latent, requires_grad=fine_tune)

    def project(self, x: Tensor) -> Tensor:
        return matmul(x / self.input_step, self._integers().T) * self._row_steps()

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

    def _integers(self, rows: Tensor | None = None) -> Tensor:
        latent = self.latent if rows is None else self.latent[rows]
        codes = self.quantize(latent) if self.rounds else latent
        if self.factors is None:
            return codes
        return codes * (self.factors if rows is None else self.factors[rows])

    def _row_steps(self) -> Tensor:
        return self.step * self.log_row_growth.exp()
