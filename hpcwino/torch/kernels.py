"""Runs the three passes on tensors where they lie, with a plan for each shape."""

import functools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from hpcwino.algorithms.plan import Problem
from hpcwino.algorithms.training import ForwardPlan, InputGradientPlan
from hpcwino.algorithms.weight_gradient import WeightGradientPlan
from hpcwino.engine.machine import Machine, this_machine
from hpcwino.engine.scratch import HUGE_PAGE, aligned_empty
from hpcwino.engine.threads import ThreadLimit
from hpcwino.planning.boxes import Array
from hpcwino.planning.precision import FLOAT32, FLOAT64
from hpcwino.planning.windows import ConvShape, Window, windows_over

DTYPES: dict[torch.dtype, np.dtype[Any]] = {torch.float32: FLOAT32, torch.float64: FLOAT64}
BOUNDARIES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

P = TypeVar("P")


class Geometry(NamedTuple):
    """A convolution's options, with a number for each space axis."""

    stride: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]  # negative where a transposed convolution's output goes on past its last window
    dilation: Sequence[int]
    groups: int
    padding_mode: str

    def output_shape(self, x: Sequence[int], weight: Sequence[int]) -> list[int]:
        sizes = [
            (x[a + 2] + self.before[a] + self.after[a] - self.dilation[a] * (weight[a + 2] - 1) - 1) // self.stride[a]
            for a in range(len(self.stride))
        ]
        return [x[0], weight[0], *[size + 1 for size in sizes]]


class _TorchThreads(ThreadLimit):
    """Plans read it at each call."""

    def __init__(self) -> None:
        pass

    @property
    def threads(self) -> int:  # type: ignore[override]
        return torch.get_num_threads()


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    plan = _plan(ForwardPlan, x.shape, weight.shape, x.dtype, geometry)
    out = _new_activations(x, geometry.output_shape(x.shape, weight.shape))
    plan.apply(_array(x), _array(weight, x), _bias(bias, out), _array(out))
    return out


def input_gradient(
    gradient: Tensor, weight: Tensor, bias: Tensor | None, shape: Sequence[int], geometry: Geometry
) -> Tensor:
    plan = _plan(InputGradientPlan, shape, weight.shape, gradient.dtype, geometry)
    if list(gradient.shape) != geometry.output_shape(shape, weight.shape):
        raise ValueError(f"a gradient of the shape {tuple(gradient.shape)} does not fit an input of {tuple(shape)}.")
    out = _new_activations(gradient, shape)
    plan.apply(_array(gradient), _array(weight, out), _bias(bias, out), _array(out))
    return out


def weight_gradient(x: Tensor, gradient: Tensor, shape: Sequence[int], geometry: Geometry) -> tuple[Tensor, Tensor]:
    plan = _plan(WeightGradientPlan, x.shape, shape, x.dtype, geometry)
    weight, bias = x.new_empty(shape), x.new_empty(shape[0])
    plan.apply(_array(x), _array(gradient, x), _array(weight), _array(bias))
    return weight, bias


def channel_sums(x: Tensor) -> Tensor:
    """NumPy's, whose bits do not depend on threads."""
    sums = _array(x).sum(axis=(0, *range(2, x.ndim)), dtype=np.float64)
    return torch.tensor(sums, dtype=x.dtype, device=x.device)


def _new_activations(like: Tensor, shape: Sequence[int]) -> Tensor:
    """NumPy asks for huge pages, and PyTorch does not. Faulting in small ones can take as long as the convolution."""
    if math.prod(shape) * like.itemsize < 2 * HUGE_PAGE:
        return like.new_empty(shape)
    return torch.from_numpy(aligned_empty(tuple(shape), DTYPES[like.dtype]))


def _array(tensor: Tensor, like: Tensor | None = None) -> Array:
    """A view. `Tensor.numpy` would forbid resizing the storage for good, which sharded training needs."""
    if like is not None and tensor.dtype != like.dtype:
        raise TypeError(f"one tensor holds {like.dtype} and another {tensor.dtype}.")
    dtype = DTYPES[tensor.dtype]
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "typestr": dtype.str,
        "shape": tuple(tensor.shape),
        "strides": tuple(step * dtype.itemsize for step in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def _bias(bias: Tensor | None, out: Tensor) -> Array | None:
    if bias is not None and bias.shape != out.shape[1:2]:
        raise ValueError(f"the bias has the shape {tuple(bias.shape)}, but the output has {out.shape[1]} channels.")
    return None if bias is None else _array(bias, out)


def _plan(
    kind: Callable[[Problem], P], x: Sequence[int], weight: Sequence[int], dtype: torch.dtype, geometry: Geometry
) -> P:
    options = Geometry._make((*map(tuple, geometry[:4]), *geometry[4:]))
    return cast(P, _new_plan(kind, tuple(x), tuple(weight), dtype, options, this_machine()))


@functools.lru_cache(1024)
def _new_plan(
    kind: Any, x: Sequence[int], weight: Sequence[int], dtype: torch.dtype, geometry: Geometry, machine: Machine
) -> object:
    stride, before, after, dilation, groups, padding_mode = geometry
    if dtype not in DTYPES:
        raise TypeError(f"hpcwino's operators take float32 or float64, not {dtype}.")
    fits = 3 <= len(x) == len(weight) <= 5 and min(*x, *weight, *stride, *dilation, groups) > 0
    if not fits or x[1] != weight[1] * groups or weight[0] % groups:
        raise ValueError(f"an input of the shape {x} and weights of {weight} do not fit {geometry}.")
    windows = [
        Window(1, 0, 0, *values, BOUNDARIES[padding_mode]) for values in zip(weight[2:], stride, dilation, strict=True)
    ]
    axes = windows_over(tuple(x[2:]), tuple(zip(before, after, strict=True)), windows)
    layer = ConvShape(x[0], groups, weight[1], weight[0] // groups, axes, dtype.itemsize)
    return kind(Problem(_TorchThreads(), layer, len(windows), DTYPES[dtype], machine))
