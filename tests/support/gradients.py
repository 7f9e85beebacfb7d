"""A convolution's four results, by hpcwino and by PyTorch, and the bound between them."""

import torch
import torch.nn.functional as F

BOUND = {torch.float32: 3e-4, torch.float64: 1e-12}
NAMES = "output", "input's gradient", "weights' gradient", "bias's gradient"


def pytorch_conv(x, weight, bias, padding_mode="zeros", padding=0, **options):
    if padding_mode != "zeros":
        x, padding = F.pad(x, [side for side in reversed(padding) for _ in range(2)], padding_mode), 0
    return getattr(F, f"conv{weight.ndim - 2}d")(x, weight, bias, padding=padding, **options)


def pytorch_conv_transpose(x, weight, bias, **options):
    return getattr(F, f"conv_transpose{weight.ndim - 2}d")(x, weight, bias, **options)


def results(function, x, weight, bias, gradient, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
    output = function(*leaves, **options)
    return output.detach(), *torch.autograd.grad(output, leaves, gradient)


def assert_within_bound(function, reference, tensors, **options):
    """At every value, against PyTorch in float64. Where the terms are all zero, so must the result be."""
    found = results(function, *tensors, always=True, **options)
    exact = results(reference, *(tensor.double() for tensor in tensors), **options)
    supports = results(reference, *(tensor.double().abs() for tensor in tensors), **options)
    for name, ours, theirs, support in zip(NAMES, found, exact, supports, strict=True):
        assert ours.shape == theirs.shape and ours.dtype == tensors[0].dtype, (name, options)
        assert ((ours - theirs).abs() <= BOUND[ours.dtype] * support).all(), (name, tensors[1].shape, options)
