"""Sparse, spiky and spoiled data: the bound holds at every weight, and little is redone."""

import pytest
import torch
from support.gradients import assert_within_bound, pytorch_conv, results
from torch.nn import functional

from hpcwino.algorithms.weight_gradient import WeightGradientPlan
from hpcwino.torch import conv


def chance(like, share, per_pixel=False):
    return torch.rand(like[:, :1].shape if per_pixel else like.shape) < share


def pooled(gradient):
    pool = getattr(functional, f"max_pool{gradient.ndim - 2}d")
    scores = torch.randn_like(gradient, requires_grad=True)
    return gradient * torch.autograd.grad(pool(scores, 2).sum(), scores)[0]


def half_masked(gradient):
    return gradient * (torch.arange(gradient.shape[-1]) < gradient.shape[-1] // 2 - 1)


def by_channel(values, factors):
    return values * factors.reshape(-1, *[1] * (values.ndim - 2))


def with_idle_channels(values):
    """A quarter of them are dead, and one is active at a few pixels."""
    values = by_channel(values, torch.arange(values.shape[1]) % 4 > 0)
    values[:, 1] *= chance(values[:, 1], 1e-3)
    return values


def on_lattice(values, period, phase, faint):
    """The same in all tiles, so that their rounding errors agree."""
    lattice = torch.full_like(values, faint)
    lattice[:, :, *[slice(phase, None, period)] * (values.ndim - 2)] = 1
    return by_channel(lattice, torch.rand(values.shape[1]) + 0.5)


# Each makes an input and a gradient of normal noise.
USUAL = {
    "dense": lambda x, g: (x, g),
    "rectified": lambda x, g: (x.relu(), g * chance(g, 0.5)),
    "pooled": lambda x, g: (x.relu(), pooled(g) * chance(g, 0.5)),
    "half masked": lambda x, g: (x.relu(), half_masked(g)),
    "masked at random": lambda x, g: (x.relu(), g * chance(g, 0.05, per_pixel=True)),
    "idle channels": lambda x, g: (with_idle_channels(x.relu()), with_idle_channels(g)),
    "scaled channels": lambda x, g: (
        by_channel(x, torch.logspace(-3, 3, 32)),
        by_channel(g, torch.logspace(-6, 0, 32)),
    ),
    "vanishing": lambda x, g: (x.relu(), g * 1e-25),
    "huge": lambda x, g: (x * 1e14, g * 1e14),
    "flat": lambda x, g: (torch.full_like(x, 0.7), torch.full_like(g, 0.3)),
}
HARD = {
    "rare": lambda x, g: (x * chance(x, 0.01), g * chance(g, 0.002)),
    "hot input": lambda x, g: (x + 1e7 * chance(x, 1e-3), g * chance(g, 0.1)),
    "hot gradient": lambda x, g: (x * chance(x, 0.1), g + 1e7 * chance(g, 1e-3)),
    "heavy tails": lambda x, g: ((6 * x).exp(), g.sign() * (6 * g).exp()),
    "apart": lambda x, g: (x - half_masked(x), half_masked(g)),
    "lattices": lambda x, g: (on_lattice(x, 2, 0, 0), on_lattice(g, 2, 0, 0)),
    "faint lattices": lambda x, g: (on_lattice(x, 6, 0, 3e-5), on_lattice(g, 6, 2, 0)),
    "faint and loud": lambda x, g: (by_channel(x, torch.logspace(-15, 15, 32)), g * chance(g, 0.01)),
}
SPACES = [(72, 72), (18, 20, 24)]


def layer_with(pattern, space, dtype=torch.float32):
    x, gradient = pattern(*torch.randn(2, 2, 32, *space))
    return [tensor.to(dtype) for tensor in (x, torch.randn(32, 32, *[3] * len(space)), torch.randn(32), gradient)]


@pytest.fixture
def counts(monkeypatch):
    found, apply = [], WeightGradientPlan.apply
    monkeypatch.setattr(WeightGradientPlan, "apply", lambda *arguments: found.append(apply(*arguments)))
    return found


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("space", [SPACES[0], pytest.param(SPACES[1], marks=pytest.mark.slow)])
def test_usual_data_costs_neither_the_bound_nor_the_speed(rng, counts, name, space):
    assert_within_bound(conv, pytorch_conv, layer_with(USUAL[name], space), padding=1)
    ((tiles, redone),) = counts
    assert redone <= 0.03 * tiles


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (SPACES[0], torch.float32),
        pytest.param(SPACES[0], torch.float64, marks=pytest.mark.slow),
        pytest.param(SPACES[1], torch.float32, marks=pytest.mark.slow),
    ],
)
def test_hard_data_keeps_the_bound(rng, counts, name, space, dtype):
    assert_within_bound(conv, pytorch_conv, layer_with(HARD[name], space, dtype), padding=1)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("spoiled", [0, 1, 3], ids=["input", "weights", "gradient"])
@pytest.mark.parametrize("stride", [1, 2])
def test_nan_and_infinity_are_where_pytorch_has_them(rng, value, spoiled, stride):
    """Zero times either is NaN, so a sparse partner hides nothing. PyTorch's backends differ on padding."""
    x, weight, bias = torch.randn(2, 20, 23, 21).relu(), torch.randn(20, 20, 3, 3), torch.randn(20)
    gradient = torch.randn_like(pytorch_conv(x, weight, bias, stride=stride))
    gradient *= chance(gradient, 0.02)
    tensors = x, weight, bias, gradient
    tensors[spoiled][0, 3, 1, 1] = tensors[spoiled][1, 18, -1, -1] = value
    found = results(conv, *tensors, stride=stride, always=True)
    exact = results(pytorch_conv, *(tensor.double() for tensor in tensors), stride=stride)
    for ours, theirs in zip(found, exact, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=1e-2, equal_nan=True)
