"""Sparse and spiky data under the filter banks of the field, through every tile that the planner can pick."""

import itertools
from unittest import mock

import numpy as np
from support.convolution import apply_counting, worst_error

from hpcwino import Conv
from hpcwino.planning.transforms import transforms_for
from hpcwino.planning.windows import Window


def offsets(taps):
    """(axis, *taps): from the kernel's centre."""
    return np.array(np.meshgrid(*(np.arange(size) - (size - 1) / 2 for size in taps), indexing="ij"))


def for_each_filter(values, shape):
    return values.reshape(shape[0], *[1] * (len(shape) - 1))


def channel_scales(rng, shape):
    return rng.standard_normal((*shape[:2], *[1] * (len(shape) - 2)))


def envelopes(rng, shape):
    sigmas = for_each_filter(rng.uniform(0.15, 0.4, shape[0]) * max(shape[2:]), shape)
    return np.exp(-0.5 * (offsets(shape[2:]) ** 2).sum(axis=0) / sigmas**2)


def gabor(rng, shape):
    waves = np.tensordot(rng.uniform(-1.5, 1.5, (shape[0], 1, len(shape) - 2)), offsets(shape[2:]), 1)
    return envelopes(rng, shape) * np.cos(waves + for_each_filter(rng.uniform(0, 7, shape[0]), shape))


def without_smallest_taps(rng, shape):
    kernels = rng.standard_normal((*shape[:2], np.prod(shape[2:])))
    return np.where(np.abs(kernels) > np.abs(kernels).min(axis=2, keepdims=True), kernels, 0).reshape(shape)


def pruned(rng, shape):
    filters = rng.standard_normal(shape)
    return filters * (np.abs(filters) > rng.uniform(0.1, 1))


def heavy_tailed(rng, shape):
    """As training leaves them: some channels and kernels matter far more than others."""
    kernels = np.exp(0.5 * channel_scales(rng, shape) + 0.5 * channel_scales(rng, (1, *shape[1:])))
    return rng.laplace(size=shape) * kernels


BANKS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "gaussian": lambda rng, shape: envelopes(rng, shape) * channel_scales(rng, shape),
    "positive gaussian": lambda rng, shape: envelopes(rng, shape) * np.exp(0.3 * channel_scales(rng, shape)),
    "gabor": lambda rng, shape: gabor(rng, shape) * channel_scales(rng, shape),
    "smallest taps zeroed": without_smallest_taps,
    "pruned": pruned,
    "heavy-tailed": heavy_tailed,
}


def levels(low, high, shape):
    """One for each image."""
    return np.geomspace(low, high, shape[0]).reshape(-1, *[1] * (len(shape) - 1))


def hot_pixels(rng, shape, filters):
    pixels = (shape[0], rng.choice([1, shape[1]]), *shape[2:])
    is_hot = rng.random(pixels) < rng.choice([0.002, 0.02]) / pixels[1]
    return np.where(is_hot, levels(3, 1e7, shape), rng.standard_normal(shape) + rng.choice([0, 10]))


def masked(rng, shape, filters):
    """Balls of zeros, or of data among zeros, in all channels."""
    centres = rng.uniform(-0.5, 0.5, (len(shape) - 2, shape[0], *[1] * (len(shape) - 1)))
    places = offsets(shape[2:])[:, None, None] / np.reshape(shape[2:], (-1, *[1] * len(shape)))
    is_inside = ((places - centres) ** 2).sum(axis=0) < levels(0.02, 0.3, shape)
    return (rng.standard_normal(shape) + 3) * (is_inside ^ (rng.random() < 0.5))


def rectified(rng, shape, filters):
    return np.abs(rng.standard_normal(shape)) * (rng.random(shape) < levels(0.01, 0.5, shape))


def on_faint_taps(rng, shape, filters):
    """Against one filter: up to 16 values in each window, at its smallest weights."""
    x = np.zeros(shape)
    for image in x:
        weights = np.abs(filters[rng.integers(len(filters))])
        window, faintest = np.zeros(weights.shape), np.argsort(weights, axis=None)[: rng.integers(1, 17)]
        window.flat[faintest] = rng.uniform(1, 2, len(faintest))
        image[...] = np.pad(window, [(0, side) for side in np.subtract(image.shape, window.shape)], "wrap")
    return x


DATA = {
    "counts": lambda rng, shape, filters: rng.poisson(levels(1e-4, 1, shape), shape),
    "counts alike in all channels": lambda rng, shape, filters: (
        rng.poisson(levels(0.01, 3, shape), (shape[0], 1, *shape[2:])) * rng.uniform(0.5, 1, shape)
    ),
    "hot pixels": hot_pixels,
    "masks": masked,
    "rectified": rectified,
    "on faint taps": on_faint_taps,
}


def tiles_for(taps, stride=1):
    windows = [Window()] * (3 - len(taps)) + [Window(taps=size, stride=stride) for size in taps]
    return list(itertools.product(*(transforms_for(axis)[: None if axis.taps > 1 else 1] for axis in windows)))


def conv_on(tile, filters, **options):
    """As algorithm="winograd:side", but for any tile. That allows every tile that the planner would pick, and more."""
    with mock.patch("hpcwino.operations.conv.named_tile", return_value=tile):
        return Conv(filters, algorithm="winograd:2", **options)


def image_for(tile, axes):
    return tuple(transform.stride * ({1: 12, 2: 3, 3: 2}[axes] * transform.outputs - 1) for transform in tile[-axes:])


def hard_error(rng, filters, tile, data, values):
    """The worst error on about so many values, as a share of the bound, and the tiles that passed the guard."""
    space, stride = image_for(tile, filters.ndim - 2), tile[-1].stride
    space = tuple(map(max, space, filters.shape[2:]))
    shape = (max(3, values // (filters.shape[1] * int(np.prod(space)))), filters.shape[1], *space)
    x = DATA[data](rng, shape, filters).astype(filters.dtype)
    conv = conv_on(tile, filters, stride=stride)
    if conv.plan(shape, x.dtype).facts()["algorithm"] != "winograd":
        return 0.0, 0
    y, counts = apply_counting(conv, x)
    return worst_error(y, x, filters, stride=stride), counts.tiles - counts.redone_tiles
