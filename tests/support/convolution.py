"""A float64 direct sum in NumPy, and the accuracy promise as a check."""

import itertools

import numpy as np

PROMISE = {np.dtype(np.float32): 3e-4, np.dtype(np.float64): 1e-12}
ORDINARY = 0.1  # of the promise, on ordinary data


def per_axis(value, axes):
    return list(value) if isinstance(value, list | tuple) else [value] * axes


def direct_sum(
    x, filters, bias=None, *, stride=1, padding="same", dilation=1, groups=1, boundary="constant", flip=False
):
    x, filters = np.asarray(x, np.float64), np.asarray(filters, np.float64)
    taps = filters.shape[2:]
    axes = len(taps)
    strides, dilations = per_axis(stride, axes), per_axis(dilation, axes)
    if flip:
        filters = np.flip(filters, range(2, filters.ndim))
    sizes = []
    for axis, (pad, mode) in enumerate(zip(per_axis(padding, axes), per_axis(boundary, axes), strict=True)):
        size, step, window = x.shape[2 + axis], strides[axis], (taps[axis] - 1) * dilations[axis] + 1
        if pad == "same":
            total = max(0, (-(-size // step) - 1) * step + window - size)
            pad = (total // 2, total - total // 2)
        indices = np.pad(np.arange(1, size + 1), 0 if pad == "valid" else pad, mode)
        x = np.insert(x, 0, 0, axis=2 + axis).take(indices, axis=2 + axis)
        sizes.append((len(indices) - window) // step + 1)
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    filters = filters.reshape(groups, -1, *filters.shape[1:])
    total = 0
    with np.errstate(all="ignore"):
        for tap in itertools.product(*map(range, taps)):
            window = [
                slice(t * d, t * d + (n - 1) * s + 1, s)
                for t, d, n, s in zip(tap, dilations, sizes, strides, strict=True)
            ]
            values, weights = x[(..., *window)].reshape(*x.shape[:3], -1), filters[(..., *tap)]
            # A BLAS may skip zeros, and so lose 0 · NaN.
            finite = np.isfinite(values).all() and np.isfinite(weights).all()
            total = total + (weights @ values if finite else np.einsum("gnm,bgmp->bgnp", weights, values))
        total = total.reshape(len(x), -1, *sizes)
        return total if bias is None else total + np.reshape(bias, (-1, *[1] * axes))


def share_of_promise(y, exact, size):
    """The largest error as a share of the bound. Values that are not finite, and exact zeros, must agree."""
    assert y.shape == exact.shape
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~finite], exact[~finite])
    assert np.isfinite(y[finite]).all()
    errors, bounds = np.abs(y[finite] - exact[finite]), PROMISE[y.dtype] * size[finite]
    assert not errors[bounds == 0].any()
    return float((errors[bounds > 0] / bounds[bounds > 0]).max(initial=0))


def worst_error(y, x, filters, bias=None, **options):
    """The largest error as a share of the promised bound. Non-finite values must agree exactly."""
    exact = direct_sum(x, filters, bias, **options)
    scale = direct_sum(
        np.abs(np.asarray(x, np.float64)), np.abs(filters), None if bias is None else np.abs(bias), **options
    )
    return share_of_promise(y, exact, scale)


def spread_out(x):
    """The same values with gaps along x, which no kernel can read in place."""
    return np.repeat(x, 3, axis=-1)[..., ::3]


def apply_counting(op, x):
    """The output, computed over poison, and the kernels' counts."""
    plan = op.plan(x.shape, x.dtype)
    out = np.full(plan.output_shape, np.nan, plan.dtype)
    return out, apply_region(plan, x, tuple(map(range, out.shape[2:])), out)


def apply_region(plan, x, region, out):
    for axis, pieces in enumerate(plan.needs(region), 2):
        x = x.take([index for piece in pieces for index in piece], axis)
    return plan.apply(x, region, out[(..., *(slice(r.start, r.stop) for r in region))])


def apply_in_blocks(op, x, block):
    """As the driver does it: each block sees only the input that it says it needs."""
    plan = op.plan(x.shape, x.dtype)
    out = np.full(plan.output_shape, np.nan, plan.dtype)
    steps = [-(-block // alignment) * alignment for alignment in plan.alignment]
    cuts = [
        [range(i, min(i + step, n)) for i in range(0, n, step)] for step, n in zip(steps, out.shape[2:], strict=True)
    ]
    for region in itertools.product(*cuts):
        apply_region(plan, x, region, out)
    return out
