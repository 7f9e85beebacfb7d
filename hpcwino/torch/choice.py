"""Which calls hpcwino can take, and which of their passes it would speed up.

It is plain arithmetic on sizes, which `torch.compile` can trace. Threads have no say, so that they change no bit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hpcwino.torch.kernels import BOUNDARIES, DTYPES, Geometry

# Of the direct sum. Below these, Python and the new weights would cost more than the kernels save.
LEAST_FLOPS = {torch.float32: 1e8, torch.float64: 2e7}
LEAST_PLANAR_FLOPS = 1.5e9  # in float32 with fewer than three axes, where PyTorch's kernels are near the peak
LEAST_PIXELS = 400  # in the whole batch, over which a filter transform must pay
LEAST_CHANNELS = 16  # of a group, for Winograd
LEAST_DILATED_CHANNELS = 128  # where values are gathered
LEAST_PLANE = 1024  # for the direct sum, whose lanes idle in short rows


class Passes(NamedTuple):
    convolutions: bool  # the forward pass and the input's gradient
    weight_gradient: bool


def are_plain(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether these are ordinary tensors in an ordinary call. Exports, for one, are to hold standard operators."""
    if (
        torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch.compiler.is_exporting()
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return False
    for tensor in (x, weight) if bias is None else (x, weight, bias):
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.dtype != x.dtype or tensor.is_nested:
            return False
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.numel() == 0:
            return False
    return x.dtype in DTYPES


def is_valid(x: Sequence[int], weight: Sequence[int], geometry: Geometry) -> bool:
    """What is not gets PyTorch's own error."""
    stride, before, after, dilation, groups, mode = geometry
    if mode not in BOUNDARIES or min(*stride, *dilation, groups) < 1 or min(before) < 0:
        return False
    for axis in range(len(stride) if mode in ("reflect", "circular") else 0):
        if max(before[axis], after[axis]) > x[2 + axis] - (mode == "reflect"):
            return False
    sizes = [*x, *geometry.output_shape(x, weight)]
    return x[1] == weight[1] * groups and weight[0] % groups == 0 and all(size > 0 for size in sizes)


def faster_passes(given: Tensor, x: Sequence[int], filters: Tensor, geometry: Geometry) -> Passes:
    """Of the convolution of the shape `x`. `given` is the call's input: for a transposed one, at the other end."""
    weight = filters.shape
    _, _, *outputs = geometry.output_shape(x, weight)
    plane, taps = math.prod(outputs), list(weight[2:])
    channels = min(weight[1], weight[0] // geometry.groups)
    least = LEAST_PLANAR_FLOPS if given.dtype == torch.float32 and len(taps) < 3 else LEAST_FLOPS[given.dtype]
    if 2 * x[0] * plane * math.prod(weight) < least or x[0] * plane < LEAST_PIXELS:
        return Passes(False, False)
    is_wide = channels >= (LEAST_CHANNELS if max(geometry.dilation) == 1 else LEAST_DILATED_CHANNELS)
    if is_wide and max(geometry.stride) == 1 and sum(size >= 3 for size in taps) >= 2:
        return Passes(True, True)
    # The direct sum gains by leaving the layout as it is. PyTorch does so too where the channels come last.
    is_simple = max(geometry.dilation) == 1 and (max(geometry.stride) == 1 or list(geometry.stride) == taps)
    channels_last = given.stride(1) == 1 or (filters.stride(1) == 1 and max(taps) > 1)
    return Passes(bool(is_simple and plane >= LEAST_PLANE and not channels_last), False)
