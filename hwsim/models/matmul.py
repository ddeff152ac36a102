"""Float32 matrix products by NumPy's BLAS, which unlike PyTorch's is quick on every processor."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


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
        product = a.new_empty(len(a), b.shape[1])
        np.matmul(a.detach().numpy(), b.detach().numpy(), out=product.numpy())
        return product

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), (gradient,) = context.saved_tensors, gradients
        for_a = None if b is None else matmul(gradient, b.T)
        # Weights come transposed, and their gradient is quicker to use if it lies as they do.
        for_b = None if a is None else matmul(gradient.T, a).T
        return for_a, for_b
