"""Float32 products with weights that are laid out once for the processor."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from hwsim.models.matmul import sparse_product

# PyTorch has no oneDNN on Apple's processors, where its own BLAS is quick.
_HAS_ONEDNN = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
_USUAL_ROWS = 64
# A term costs about this many times as much when it is picked out as in a dense product.
_COST_OF_PICKING = 12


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
        return _onednn_linear(x, self._weight, self._bias)


class SparseLinear:
    """The same for an input that follows a ReLU. Where most of it is 0, only the rest is read."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = weight, bias

    def __call__(self, x: Tensor) -> Tensor:
        terms = np.flatnonzero(x.numpy() != 0)
        if len(terms) * _COST_OF_PICKING > x.numel():
            return self._dense(x)
        y = sparse_product(x, self._columns, terms)
        return y if self._bias is None else y.add_(self._bias)

    @cached_property
    def _dense(self) -> PackedLinear:
        return PackedLinear(self._weight, self._bias)

    @cached_property
    def _columns(self) -> Tensor:
        return self._weight.T.contiguous()


class OneDnnProducts(TorchFunctionMode):
    """Meanwhile, in this thread, a Hugging Face model's layers multiply by oneDNN.

    The weights are packed for each call, so it suits inputs of hundreds of rows.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _HAS_ONEDNN and not kwargs:
            if func is functional.linear:
                return _onednn_linear(*args)
            if func is torch.addmm:  # GPT-2's layers
                bias, x, weight = args
                return _onednn_linear(x, weight.T, bias)
        return func(*args, **kwargs or {})


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y
