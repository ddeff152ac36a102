"""Float32 matrix products by NumPy's BLAS, which unlike PyTorch's is quick on every processor."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from hwsim import parallel

# Skipping zeros pays in a large product, if no more than this share of the left matrix is not zero.
_SPARSE_SHARE = 0.12
_LEAST_SPARSE_ROWS, _LEAST_SPARSE_COLUMNS = 96, 512
_SAMPLED_ROWS = 8


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for two matrices. `matmul(x.T, x)` takes half the time, as BLAS sees the symmetry."""
    if not a.is_cpu:
        return a @ b
    product: Tensor = _Product.apply(a, b)  # type: ignore[no-untyped-call]
    return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        for_a, for_b = context.needs_input_grad
        context.save_for_backward(a if for_b else None, b if for_a else None)
        return _multiply(a, b)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), (gradient,) = context.saved_tensors, gradients
        # Weights come transposed, and their gradient is quicker to use if it lies as they do.
        for_b = None if a is None else parallel.start(lambda: _multiply(gradient.T, a).T)
        for_a = None if b is None else _multiply(gradient, b.T)
        return for_a, for_b.result() if for_b else None


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.detach(), b.detach()
    if _is_sparse(a):
        return sparse_product(a, b.contiguous(), np.flatnonzero(a.numpy() != 0))
    product = a.new_empty(len(a), b.shape[1])
    np.matmul(a.numpy(), b.numpy(), out=product.numpy())
    return product


def _is_sparse(a: Tensor) -> bool:
    """After T5's ReLU, and in the gradient before it, 19 values in 20 are zero."""
    rows, columns = a.shape
    if rows < _LEAST_SPARSE_ROWS or columns < _LEAST_SPARSE_COLUMNS or not a.is_contiguous():
        return False
    sample = a.numpy()[:: rows // _SAMPLED_ROWS]
    return bool(np.count_nonzero(sample != 0) <= _SPARSE_SHARE * sample.size)


def sparse_product(a: Tensor, b: Tensor, terms: NDArray[np.intp]) -> Tensor:
    """`a @ b`, where `terms` are the flat indices of all that is not zero in `a`.

    Each row of the product is a weighted sum of a few rows of `b`.
    """
    rows, channels = a.shape
    starts = np.searchsorted(terms, np.arange(rows) * channels)
    parts = terms % channels, starts, a.numpy().ravel()[terms]
    columns, offsets, factors = map(torch.from_numpy, parts)
    return functional.embedding_bag(columns, b, offsets, mode="sum", per_sample_weights=factors)
