import pytest
import torch

from hwsim.models.matmul import matmul


@pytest.mark.parametrize("threshold", [-9, 1.7, 9], ids=["dense", "sparse", "zero"])
def test_the_product_and_its_gradients_are_pytorchs(threshold):
    generator = torch.Generator().manual_seed(0)
    x, weight, slope = (torch.randn(n, 520, generator=generator) for n in (100, 520, 100))
    x, slope = x * (x > threshold), slope * (slope > threshold)
    x[[0, 50, -1]] = 0
    inputs = x.requires_grad_(), weight.requires_grad_()
    found, wanted = (
        (y, *torch.autograd.grad(y, inputs, slope)) for y in (matmul(x, weight.T), x @ weight.T)
    )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-5)
