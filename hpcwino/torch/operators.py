"""The three passes as PyTorch's custom operators. Each one's gradients are the other two, to any order.

All take the options of `Geometry`, and then `own_weight_gradient`: whether that pass is hpcwino's too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hpcwino.torch import kernels
from hpcwino.torch.kernels import Geometry

OPTIONS = (
    "int[] stride, int[] before, int[] after, int[] dilation, int groups, str padding_mode, bool own_weight_gradient"
)
NO_GRADIENTS = (None,) * 7  # of the options

Gradients = tuple[Tensor | None, ...]


def _operator(name: str, schema: str) -> Callable[[Callable[..., Any]], Any]:
    return torch.library.custom_op(f"hpcwino::{name}", mutates_args=(), device_types="cpu", schema=schema)


@_operator("convolve", f"(Tensor x, Tensor weight, Tensor? bias, {OPTIONS}) -> Tensor")
def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return kernels.convolve(x, weight, bias, Geometry(*options[:-1]))


@_operator("input_gradient", f"(Tensor gradient, Tensor weight, Tensor? bias, SymInt[] shape, {OPTIONS}) -> Tensor")
def input_gradient(gradient: Tensor, weight: Tensor, bias: Tensor | None, shape: list[int], *options: Any) -> Tensor:
    return kernels.input_gradient(gradient, weight, bias, shape, Geometry(*options[:-1]))


@_operator("weight_gradient", f"(Tensor x, Tensor gradient, SymInt[] shape, {OPTIONS}) -> (Tensor, Tensor)")
def weight_gradient(x: Tensor, gradient: Tensor, shape: list[int], *options: Any) -> tuple[Tensor, Tensor]:
    return kernels.weight_gradient(x, gradient, shape, Geometry(*options[:-1]))


channel_sums = _operator("channel_sums", "(Tensor x) -> Tensor")(kernels.channel_sums)

convolve.register_fake(
    lambda x, weight, _, *options: x.new_empty(Geometry(*options[:-1]).output_shape(x.shape, weight.shape))
)
input_gradient.register_fake(lambda gradient, _weight, _bias, shape, *_: gradient.new_empty(shape))
weight_gradient.register_fake(lambda x, _gradient, shape, *_: (x.new_empty(shape), x.new_empty(shape[0])))
channel_sums.register_fake(lambda x: x.new_empty(x.shape[1]))


def padded(x: Tensor, geometry: Geometry) -> tuple[Tensor, Sequence[int]]:
    """An input and its padding as PyTorch's convolutions take them: with zeros, and the same on both sides."""
    if geometry.padding_mode == "zeros" and list(geometry.before) == list(geometry.after):
        return x, geometry.before
    sides = [side[axis] for axis in reversed(range(x.ndim - 2)) for side in (geometry.before, geometry.after)]
    mode = "constant" if geometry.padding_mode == "zeros" else geometry.padding_mode
    return torch.nn.functional.pad(x, sides, mode), [0] * (x.ndim - 2)


def _weight_and_bias(x: Tensor, gradient: Tensor, weight: Tensor, options: Sequence[Any], needed: Any) -> Gradients:
    *_, is_own = options
    if not any(needed):
        return None, None
    if is_own:
        both = weight_gradient(x, gradient, weight.shape, *options)
        return tuple(each if is_needed else None for each, is_needed in zip(both, needed, strict=True))
    geometry = Geometry(*options[:-1])
    x, padding = padded(x, geometry)
    layer = geometry.stride, padding, geometry.dilation, False, [0] * len(padding), geometry.groups
    return tuple(
        torch.ops.aten.convolution_backward(gradient, x, weight, [weight.shape[0]], *layer, [False, *needed])[1:]
    )


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[-len(NO_GRADIENTS) :]


def _convolve_backward(ctx: Any, gradient: Tensor) -> Gradients:
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    of_input = input_gradient(gradient, weight, None, x.shape, *ctx.options) if needs[0] else None
    return of_input, *_weight_and_bias(x, gradient, weight, ctx.options, needs[1:3]), *NO_GRADIENTS


def _input_gradient_backward(ctx: Any, x: Tensor) -> Gradients:
    (gradient, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    of_gradient = convolve(x, weight, None, *ctx.options) if needs[0] else None
    of_weight, _ = _weight_and_bias(x, gradient, weight, ctx.options, (needs[1], False))
    return of_gradient, of_weight, channel_sums(x) if needs[2] else None, None, *NO_GRADIENTS


def _weight_gradient_backward(ctx: Any, weight: Tensor, bias: Tensor) -> Gradients:
    (x, gradient), needs = ctx.saved_tensors, ctx.needs_input_grad
    of_input = input_gradient(gradient, weight, None, x.shape, *ctx.options) if needs[0] else None
    return of_input, convolve(x, weight, bias, *ctx.options) if needs[1] else None, None, *NO_GRADIENTS


def _save_shape(ctx: Any, inputs: Sequence[Tensor], output: Any) -> None:
    ctx.shape = inputs[0].shape


def _channel_sums_backward(ctx: Any, sums: Tensor) -> Tensor:
    return sums.reshape(-1, *[1] * (len(ctx.shape) - 2)).expand(ctx.shape)


convolve.register_autograd(_convolve_backward, setup_context=_save)
input_gradient.register_autograd(_input_gradient_backward, setup_context=_save)
weight_gradient.register_autograd(_weight_gradient_backward, setup_context=_save)
channel_sums.register_autograd(_channel_sums_backward, setup_context=_save_shape)
