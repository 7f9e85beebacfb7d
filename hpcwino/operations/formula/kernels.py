"""The kernels of a formula. Separable ones that start with the same passes share them."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.formula.values import Filtered, Value
from hpcwino.operations import arguments
from hpcwino.operations.kernel import Kernel, KernelBank
from hpcwino.operations.named import Name
from hpcwino.planning.axes import SPACE_LETTERS

IDENTITIES = {"gaussian": 0, "box": 1}  # the size at which a separable kernel leaves an axis alone


class Line(NamedTuple):
    """One axis of a Gaussian or a box."""

    size: float
    order: int = 0
    stride: int = 1
    padding: Any = None  # None for "same"
    boundary: str = "symmetric"


def weights_of(value: Filtered, data: Mapping[str, Any]) -> Any:
    """Of convolve()."""
    return data[value.argument] if isinstance(value.argument, str) else value.argument


def kernel_of(value: Filtered, data: Mapping[str, Any], space: str, defaults: Mapping[str, Any]) -> Kernel | KernelBank:
    """`space` has the letters of the space axes."""
    axes, options = len(space), {**defaults, **dict(value.options)}
    if value.kind == "convolve":
        weights = arguments.weights_array(weights_of(value, data), "the kernel")
        if weights.ndim not in (axes, axes + 1):
            raise ValueError(
                f"the kernel has the shape {weights.shape}, but there are {axes} space axes ({space}). It needs as "
                "many, or one more for a bank. To name the axes otherwise, use --axes (axes= in Python)."
            )
        return (Kernel if weights.ndim == axes else KernelBank)(weights, **options)
    name = value.kind
    if name == "sobel":
        name += ":" + SPACE_LETTERS[-axes:][space.index(arguments.choice(value.argument, "the axis", list(space)))]
    elif name != "laplace":
        name = _name(name, *_sizes_and_orders(value, axes))
        options.pop("order", None)
    return Kernel(Name(name, axes), **options)


def shared_passes(kernels: Mapping[Filtered, Kernel | KernelBank], axes: int) -> dict[Filtered, list[Any]]:
    """For each value, the kernels that give it in turn. Values that share a kernel have the same object."""
    lines = {value: found for value, kernel in kernels.items() if (found := _lines(value, kernel, axes))}

    def start(value: Filtered, count: int) -> tuple[Value, str, bool, Sequence[Line]]:
        return value.source, value.kind, dict(value.options).get("flip", True), lines[value][:count]

    users = collections.Counter(start(value, count) for value in lines for count in range(1, axes + 1))
    passes: dict[Any, Kernel] = {}
    chains: dict[Filtered, list[Any]] = {value: [kernel] for value, kernel in kernels.items()}
    for value, own in lines.items():
        idle = Line(IDENTITIES[value.kind])
        ends = [n for n in range(1, axes) if users[start(value, n)] > users[start(value, n + 1)]]
        chain: list[Kernel] = []
        first = 0
        for end in [*ends, axes]:
            part = [line if first <= axis < end else idle for axis, line in enumerate(own)]
            if set(part) != {idle} or (end == axes and not chain):
                if (key := start(value, end)) not in passes:
                    passes[key] = _kernel_along(value.kind, part, key[2]) if first or end < axes else chains[value][0]
                chain.append(passes[key])
            first = end
        chains[value] = chain
    return chains


def _lines(value: Filtered, kernel: Kernel | KernelBank, axes: int) -> tuple[Line, ...]:
    """Empty unless the kernel is nothing but a pass for each."""
    options = kernel.recipe().options if value.kind in IDENTITIES else {}
    if options.get("missing") != "propagate" or options["post"]:
        return ()
    padding = [None] * axes if options["padding"] == "same" else map(tuple, options["padding"])
    columns = *_sizes_and_orders(value, axes), options.get("stride", [1] * axes), padding, options["boundary"]
    idle = Line(IDENTITIES[value.kind])
    lines = (Line(*each) for each in zip(*columns, strict=True))
    return tuple(idle if line[:3] == idle[:3] and line.padding in (None, (0, 0)) else line for line in lines)


def _kernel_along(kind: str, lines: Sequence[Line], flip: bool) -> Kernel:
    sizes, orders, strides, padding, boundaries = zip(*lines, strict=True)
    pairs = [each or (0, 0) for each in padding] if any(padding) else "same"
    name = Name(_name(kind, sizes, orders), len(lines))
    return Kernel(name, stride=strides, padding=pairs, boundary=boundaries, flip=flip)


def _sizes_and_orders(value: Filtered, axes: int) -> tuple[tuple[float, ...], tuple[int, ...]]:
    def number(size: Any, name: str) -> float:
        if isinstance(size, bool) or not isinstance(size, int | float):
            raise TypeError(f"{name} must be a number, or one for each space axis, not {size!r}.")
        return size

    sizes = arguments.per_axis(value.argument, "sigma" if value.kind == "gaussian" else "the width", axes, number)
    orders = dict(value.options).get("order", 0)
    return sizes, arguments.per_axis(orders, "order", axes, lambda each, name: arguments.whole_number(each, name, 0))


def _name(kind: str, sizes: Sequence[float], orders: Sequence[int]) -> str:
    return f"{kind}:{','.join(map(repr, sizes))}" + f":order={','.join(map(str, orders))}" * any(orders)


def space_axes_of(value: Filtered, data: Mapping[str, Any], defaults: Mapping[str, Any]) -> set[int]:
    """The numbers of space axes that this kernel allows."""
    options = {**defaults, **dict(value.options)}
    if isinstance(boundary := options.get("boundary"), str):
        options["boundary"] = boundary.split(",")
    per_axis = [options.get(name) for name in ("order", "stride", "boundary")]
    per_axis += [value.argument] * (value.kind in IDENTITIES)
    padding = options.get("padding")
    if isinstance(padding, tuple) and (len(padding) == 3 or isinstance(padding[0], tuple)):  # a pair may be one axis's
        per_axis.append(padding)
    if value.kind == "convolve":
        rank = np.ndim(weights_of(value, data))
        allowed = {rank - 1, rank}
    else:
        allowed = {3} if value.argument == "z" else {1, 2, 3}
    lengths = {len(each) for each in per_axis if isinstance(each, tuple | list)} - {1}
    return allowed & (lengths or {1, 2, 3}) & {1, 2, 3}
