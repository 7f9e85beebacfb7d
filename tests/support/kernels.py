"""What a Kernel with any options should give, by the float64 direct sum, and the promise as a check."""

import numpy as np
from support.convolution import per_axis


def sums_of(x, kernel, boundary, flip, stride, fill):
    """Zero taps are skipped. `fill` gives the value of the padding for the modes that have one."""
    taps, first = kernel.shape, x.ndim - kernel.ndim
    kernel, space = np.flip(kernel) if flip else kernel, x.shape[first:]
    for mode in sorted(set(boundary), key=lambda mode: mode == "missing"):
        pads = [
            ((n - flip) // 2, n - 1 - (n - flip) // 2) if own == mode else (0, 0)
            for n, own in zip(taps, boundary, strict=True)
        ]
        options = {"mode": "constant", "constant_values": fill[mode]} if mode in fill else {"mode": mode}
        x = np.pad(x, [(0, 0)] * first + pads, **options)
    total = np.zeros(x.shape[:first] + space)[..., *(slice(None, None, step) for step in stride)]
    for tap in np.argwhere(kernel):
        total += kernel[*tap] * x[..., *map(slice, tap, tap + space, stride)]
    return total


def expected(x, kernel, *, boundary="symmetric", flip=True, stride=1, missing="propagate"):
    """The exact outputs, and the sizes of their terms."""
    x, kernel = np.asarray(x, np.float64), np.asarray(kernel, np.float64)
    geometry = (per_axis(boundary, kernel.ndim), flip, per_axis(stride, kernel.ndim))
    values = x if missing == "propagate" else np.where(np.isnan(x), 0, x)
    zeros, present = {"constant": 0, "missing": 0}, {"constant": 1, "missing": 0}
    with np.errstate(all="ignore"):
        exact, size = sums_of(values, kernel, *geometry, zeros), sums_of(abs(values), abs(kernel), *geometry, zeros)
        if missing == "propagate":
            return exact, size
        scale = kernel.sum() / sums_of(1.0 - np.isnan(x), kernel, *geometry, present)
        exact, size = exact * scale, size * abs(scale)
    if missing == "renormalize":
        exact[np.isnan(x[..., *(slice(None, None, step) for step in geometry[2])])] = np.nan
    return exact, size
