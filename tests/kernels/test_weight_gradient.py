"""The gradient of the weights against NumPy, with its scratch watched. It needs no PyTorch, so emulators run it too."""

import numpy as np
import pytest
from support.watching import POISON

from hpcwino.algorithms import weight_gradient
from hpcwino.algorithms.plan import Problem
from hpcwino.algorithms.weight_gradient import WeightGradientPlan
from hpcwino.engine.machine import this_machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.planning import gradients
from hpcwino.planning.transforms import copy_of, transforms_for
from hpcwino.planning.windows import ConvShape, Window


class Watched:
    def __init__(self, program):
        self._program, self.shared_bytes, self.scratch_bytes = program, program.shared_bytes, program.scratch_bytes

    def run(self, x, gradient, out, bias, scratch, threads, guard):
        used = scratch[: self.shared_bytes + threads * self.scratch_bytes]
        used[...] = POISON
        redone = self._program.run(x, gradient, out, bias, scratch, threads, guard)
        assert all((used[gap] == POISON).all() for gap in self._program.shared_gaps)
        assert all(
            (used[self.shared_bytes :].reshape(threads, -1)[:, gap] == POISON).all() for gap in self._program.gaps
        )
        return redone


def direct_sum(x, gradient, axes):
    padded = x.astype(np.float64)
    for number, axis in enumerate(axes, 2):
        padded = np.pad(padded, [(axis.before, axis.after) if n == number else (0, 0) for n in range(5)], axis.boundary)
    windows = np.lib.stride_tricks.sliding_window_view(padded, [axis.span for axis in axes], (2, 3, 4))
    steps = [axis.stride for axis in axes] + [axis.dilation for axis in axes]
    windows = windows[:, :, *(slice(None, None, step) for step in steps)]
    return np.tensordot(gradient.astype(np.float64), windows, [(0, 2, 3, 4)] * 2)


LAYERS = {
    "plane": (2, 19, 21, (Window(), Window(30, 1, 1, 3), Window(67, 1, 1, 3))),
    "volume": (1, 5, 9, (Window(9, 1, 1, 3), Window(8, 0, 1, 2, boundary="edge"), Window(19, 2, 2, 5))),
    "line": (3, 67, 3, (Window(), Window(), Window(300, 9, 4, 11, boundary="reflect"))),
    "strides": (1, 4, 35, (Window(), Window(23, 2, 2, 3, 1, 2, "wrap"), Window(40, 1, 0, 4, 3, 2))),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 3e-4), (np.float64, 1e-12)])
@pytest.mark.parametrize("density", [1, 0.01])
def test_the_largest_tiles_keep_the_bound_and_their_scratch(isa, rng, monkeypatch, name, dtype, bound, density):
    monkeypatch.setattr(gradients, "HEADROOM", 0)
    batch, channels, filters, axes = LAYERS[name]
    layer = ConvShape(batch, 1, channels, filters, axes, np.dtype(dtype).itemsize)
    plan = WeightGradientPlan(Problem(ThreadLimit(3), layer, 3, np.dtype(dtype), this_machine()))
    for *_, part in plan.parts:
        part.program = Watched(part.program)
    x, gradient = (
        (rng.standard_normal(shape) * (rng.random(shape) < density)).astype(dtype)
        for shape in ((batch, channels, *(axis.size for axis in axes)), (batch, filters, *layer.outputs))
    )
    exact, support = direct_sum(x, gradient, axes), direct_sum(np.abs(x), np.abs(gradient), axes)
    weights, bias = np.full(exact.shape, np.nan, dtype), np.full(filters, np.nan, dtype)
    counts = plan.apply(x, gradient, weights, bias)
    assert (np.abs(weights - exact) <= bound * support).all()
    others = 0, 2, 3, 4
    assert (np.abs(bias - gradient.sum(others, np.float64)) <= bound * np.abs(gradient).sum(others)).all()
    assert counts.redone_tiles or density == 1


@pytest.mark.parametrize("side", [6, 42, 126])
@pytest.mark.parametrize("heights_vary", [False, True])
def test_spikes_that_miss_each_other_keep_the_bound_on_any_background(rng, monkeypatch, side, heights_vary):
    """The backgrounds cross the guard's threshold. Where all tiles are equal, so are their rounding errors."""
    transform = next(each for each in transforms_for(Window(taps=3)) if each.outputs == 6)
    tile, axes = (copy_of(1), transform, transform), (Window(), Window(side, 1, 1, 3), Window(side, 1, 1, 3))
    monkeypatch.setattr(weight_gradient, "best_tiling", lambda layer, cpu: gradients.GradientTiling(layer, tile, cpu))
    layer = ConvShape(1, 1, 72, 36, axes, 4)
    plan = WeightGradientPlan(Problem(ThreadLimit(1), layer, 3, np.dtype(np.float32), this_machine()))
    x, gradient = np.zeros((1, 72, 1, side, side), np.float32), np.zeros((1, 36, 1, side, side), np.float32)
    x += rng.permutation(np.geomspace(1e-4, 10, 72)).reshape(-1, 1, 1, 1)
    for values in (x[0, :, 0], gradient[0, :, 0]):
        for channel, image in enumerate(values):
            spikes = image[channel // 6 % 6 :: 6, channel % 6 :: 6]
            spikes += rng.uniform(1, 2, spikes.shape if heights_vary else ())
    exact = direct_sum(x, gradient, axes)  # which is the support too
    weights = np.empty(exact.shape, np.float32)
    plan.apply(x, gradient, weights, np.empty(36, np.float32))
    assert (np.abs(weights - exact) <= 3e-4 * exact).all()
