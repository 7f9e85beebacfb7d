"""Convolutions as functions. Each call goes to hpcwino's operators, or else to PyTorch's."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from hpcwino.torch import operators
from hpcwino.torch.choice import Passes, are_plain, faster_passes, is_valid
from hpcwino.torch.kernels import Geometry

Sizes = int | Sequence[int]


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    always: bool = False,
) -> Tensor:
    """torch.nn.functional.conv1d, conv2d or conv3d, by the weight's axes, with the padding modes of the modules.

    With `always`, hpcwino takes all that it can, and not only what it would speed up.
    """
    result = try_conv(x, weight, bias, stride, padding, dilation, groups, padding_mode, always)
    if result is not None:
        return result
    if padding_mode != "zeros":
        geometry = _geometry(weight, stride, padding, dilation, groups, padding_mode)
        if geometry is None:
            raise ValueError(
                f"the stride {stride}, padding {padding!r} and dilation {dilation} do not fit the weights."
            )
        x, padding = operators.padded(x, geometry)
    return _pytorch("conv", x, weight, bias, stride, padding, dilation, groups)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    always: bool = False,
) -> Tensor:
    """torch.nn.functional.conv_transpose1d, 2d or 3d."""
    arguments = x, weight, bias, stride, padding, output_padding, groups, dilation
    result = _try_conv_transpose(*arguments, always)
    return _pytorch("conv_transpose", *arguments) if result is None else result


def try_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    padding_mode: str,
    always: bool,
) -> Tensor | None:
    """None for a call that stays with PyTorch."""
    if not are_plain(x, weight, bias) or weight.ndim - x.ndim not in (0, 1):
        return None
    geometry = _geometry(weight, stride, padding, dilation, groups, padding_mode)
    batch = x if x.ndim == weight.ndim else x[None]
    if geometry is None or not is_valid(batch.shape, weight.shape, geometry) or not _fits(bias, weight.shape[0]):
        return None
    passes = Passes(True, True) if always else faster_passes(batch, batch.shape, weight, geometry)
    if not passes.convolutions:
        return None
    result: Tensor = operators.convolve(batch, weight, bias, *geometry, passes.weight_gradient)
    return result if batch is x else result[0]


def _try_conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
    always: bool,
) -> Tensor | None:
    if not are_plain(x, weight, bias) or weight.ndim - x.ndim not in (0, 1) or isinstance(padding, str):
        return None
    geometry = _geometry(weight, stride, padding, dilation, groups, "zeros")
    batch, extra = x if x.ndim == weight.ndim else x[None], _per_axis(output_padding, weight)
    if geometry is None or extra is None or batch.shape[1] != weight.shape[0]:
        return None
    shape, after = [batch.shape[0], weight.shape[1] * groups], []
    for axis, (step, before, gap) in enumerate(zip(geometry.stride, geometry.before, geometry.dilation, strict=True)):
        if not 0 <= extra[axis] < max(step, gap):
            return None
        after.append(before - extra[axis])
        shape.append((batch.shape[2 + axis] - 1) * step + gap * (weight.shape[2 + axis] - 1) + 1 - before - after[-1])
    geometry = Geometry(geometry.stride, geometry.before, after, geometry.dilation, groups, "zeros")
    if not is_valid(shape, weight.shape, geometry) or not _fits(bias, shape[1]):
        return None
    passes = Passes(True, True) if always else faster_passes(batch, shape, weight, geometry)
    if not passes.convolutions:
        return None
    result: Tensor = operators.input_gradient(batch, weight, bias, shape, *geometry, passes.weight_gradient)
    return result if batch is x else result[0]


def _fits(bias: Tensor | None, channels: int) -> bool:
    return bias is None or bias.shape == (channels,)


def _geometry(
    weight: Tensor, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int, padding_mode: str
) -> Geometry | None:
    strides, dilations = _per_axis(stride, weight), _per_axis(dilation, weight)
    before = after = _per_axis(0 if padding == "valid" else padding, weight)
    if strides is None or dilations is None or not 3 <= weight.ndim <= 5 or not isinstance(groups, int):
        return None
    if padding == "same" and max(strides) == 1:
        spans = [gap * (taps - 1) for gap, taps in zip(dilations, weight.shape[2:], strict=True)]
        before, after = [span // 2 for span in spans], [span - span // 2 for span in spans]
    if before is None or after is None:
        return None
    return Geometry(strides, before, after, dilations, groups, padding_mode)


def _per_axis(sizes: Any, weight: Tensor) -> list[int] | None:
    axes = weight.ndim - 2
    values = list(sizes) if isinstance(sizes, (tuple, list)) else [sizes]
    if len(values) not in (1, axes) or not all(hasattr(value, "__index__") for value in values):
        return None
    return [int(value) for value in values] * (axes // len(values))


def _pytorch(name: str, x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
    if not 3 <= weight.ndim <= 5:
        raise ValueError(f"the weights have the shape {tuple(weight.shape)}, but must have 1 to 3 tap axes.")
    return cast(Tensor, getattr(torch.nn.functional, f"{name}{weight.ndim - 2}d")(x, weight, *arguments))
