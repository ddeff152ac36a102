"""Float32 products with weights that are laid out once for the processor."""

import torch
from torch import Tensor
from torch.nn import functional

# PyTorch has no oneDNN on Apple's processors, where its own BLAS is quick.
_HAS_ONEDNN = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
_USUAL_ROWS = 64


class PackedLinear:
    """`x @ weight.T + bias` by oneDNN, with no gradient. It holds a copy of the weights.

    PyTorch's own product packs the weights again for every call, and its BLAS is slow on AMD.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = weight, bias
        if _HAS_ONEDNN:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        if not _HAS_ONEDNN:
            return functional.linear(x, self._weight, self._bias)
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return y
