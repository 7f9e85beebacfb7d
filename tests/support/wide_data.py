"""Wide kernels of the field, and data that tries the FFT's guard."""

import contextlib
import math
from unittest import mock

import numpy as np
from support.convolution import apply_counting, share_of_promise
from support.hard_data import DATA as SPARSE_DATA
from support.hard_data import levels, offsets
from support.kernels import expected

from hpcwino import Kernel
from hpcwino.algorithms import fft


def radii(taps):
    """1 at the middle of a side. A little off centre, so that no kernel is a product of lines."""
    places = offsets(taps) / np.reshape(taps, (-1, *[1] * len(taps))) * 2
    return np.sqrt((places**2).sum(axis=0) + 0.3 * places[0] * places[-1])


def wave(rng, taps):
    return np.cos(np.tensordot(rng.uniform(0, 3, len(taps)), offsets(taps), 1))


KERNELS = {
    "normal": lambda rng, taps: rng.standard_normal(taps),
    "flat": lambda rng, taps: 1 + rng.random(taps) / 100,
    "disk": lambda rng, taps: 1.0 * (radii(taps) < 1),
    "gaussian": lambda rng, taps: np.exp(-0.5 * (rng.uniform(3, 7) * radii(taps)) ** 2),
    "moffat": lambda rng, taps: (1 + (rng.uniform(4, 20) * radii(taps)) ** 2) ** -2.5,
    "wavelet": lambda rng, taps: np.exp(-4.5 * radii(taps) ** 2) * wave(rng, taps),
    "sinc": lambda rng, taps: np.sinc(rng.uniform(2, 9) * radii(taps)),
}


def on_background(make):
    """A feature in one corner, of a height that rises from image to image, past the one at which the guard trips."""

    def data(rng, shape, filters):
        x, feature = np.zeros(shape), make(rng, shape[2:], filters[0, 0])
        x[..., *map(slice, feature.shape)] = feature
        return x * levels(10, 1e5, shape) * rng.uniform(1, 3) + rng.choice([rng.choice([-1, 1], shape), np.ones(shape)])

    return data


def part(rng, space):
    return [int(rng.integers(2, side // 2)) for side in space]


DATA = {name: make for name, make in SPARSE_DATA.items() if "channels" not in name} | {
    "spike": on_background(lambda rng, space, kernel: np.pad(np.full([1] * len(space), 30.0), (3, 0))),
    "star": on_background(lambda rng, space, kernel: np.exp(-8 * radii(part(rng, space)) ** 2)),
    "plateau": on_background(lambda rng, space, kernel: np.ones(part(rng, space))),
    "tone": on_background(lambda rng, space, kernel: wave(rng, part(rng, space))),
    "burst of noise": on_background(lambda rng, space, kernel: rng.standard_normal(part(rng, space))),
    "the kernel's signs": on_background(lambda rng, space, kernel: np.sign(np.flip(kernel))),
    "decay": lambda rng, shape, filters: np.exp(-levels(3, 40, shape) * radii(shape[2:])),  # short of underflow
}
# The costs of a tile's transforms and of scattering a value, which make the screening choose each route.
SCREENINGS = {"usual": None, "never": (math.inf, 0.0), "scattering": (0.0, 1e-3), "summing": (0.0, math.inf)}


@contextlib.contextmanager
def by_fft(screening="usual"):
    """Plans that are made meanwhile take the FFT wherever it applies."""
    usual, costs = fft.choose_tile, SCREENINGS[screening]
    with (
        mock.patch.object(fft, "FEWEST_TAPS", 0),
        mock.patch.object(fft, "choose_tile", lambda *arguments: usual(*arguments)._replace(cycles=-1e12)),
        mock.patch.object(fft, "fft_route_costs", lambda *_: costs) if costs else contextlib.nullcontext(),
    ):
        yield


def wide_error(rng, kernel, data, shape, dtype, screening):
    """The worst error as a share of the bound, and the tiles that passed the guard."""
    kernel = kernel.astype(dtype)
    x = DATA[data](rng, (shape[0], 1, *shape[1:]), kernel[None, None]).astype(dtype)
    with by_fft(screening):
        y, counts = apply_counting(Kernel(kernel, boundary="constant"), x)
    assert counts.tiles
    return share_of_promise(y, *expected(x, kernel, boundary="constant")), counts.tiles - counts.redone_tiles
