"""Layers drawn by a seed, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from support.gradients import assert_within_bound, pytorch_conv, pytorch_conv_transpose, results

from hpcwino.algorithms import weight_gradient
from hpcwino.engine import available_isas
from hpcwino.torch import conv, conv_transpose, kernels

LARGEST_SIDE = {1: 150, 2: 40, 3: 11}


@pytest.fixture(params=available_isas())
def isa(request, monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", request.param)


def laid_out(rng, shape, dtype):
    """Contiguous, with the channels last, or as every other value of a larger tensor."""
    layout = rng.integers(4)
    if layout == 0:
        return torch.randn(shape[0], *shape[2:], shape[1], dtype=dtype).movedim(-1, 1)
    if layout == 1:
        return torch.randn(*shape[:-1], 2 * shape[-1], dtype=dtype)[..., ::2]
    return torch.randn(*shape, dtype=dtype)


def draw_layer(rng, axes, transposed):
    def per_axis(*choices):
        return [int(each) for each in rng.choice(choices, axes)]

    groups, dtype = int(rng.choice([1, 1, 1, 2, 3])), (torch.float32, torch.float64)[rng.integers(2)]
    channels, filters = (int(count) for count in rng.choice([1, 3, 8, 16, 21, 50][: 6 - (groups > 1)], 2))
    taps = per_axis(1, 2, 3, 3, 3, *[4, 5, 9][: 9 - 3 * axes], *[17][: axes == 1])
    options = {"stride": per_axis(1, 1, 1, 2, 3), "dilation": per_axis(1, 1, 1, 2, 3), "groups": groups}
    options["padding"] = per_axis(0, 1, 1, 2, 4)
    spans = (np.array(taps) - 1) * options["dilation"] + 1
    if transposed:
        options["output_padding"] = rng.integers(np.maximum(options["stride"], options["dilation"])).tolist()
        least = 1 + np.maximum(0, -(-(2 * np.array(options["padding"]) + 1 - spans) // options["stride"]))
        weight = groups * channels, filters, *taps
    else:
        options["padding_mode"] = str(rng.choice(["zeros", "zeros", "reflect", "replicate", "circular"]))
        least = np.maximum(spans - 2 * np.array(options["padding"]), 1)
        if options["padding_mode"] != "zeros":
            least = np.maximum(least, np.array(options["padding"]) + 1)
        weight = groups * filters, channels, *taps
    space = least + rng.integers(LARGEST_SIDE[axes] // (1 + transposed), size=axes)
    x = laid_out(rng, (int(rng.integers(1, 4)), groups * channels, *space.tolist()), dtype)
    return [x, laid_out(rng, weight, dtype), torch.randn(groups * filters, dtype=dtype)], options


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_any_layer_agrees_with_pytorch(isa, rng, axes, transposed, count):
    function, reference = (conv_transpose, pytorch_conv_transpose) if transposed else (conv, pytorch_conv)
    for _ in range(count):
        tensors, options = draw_layer(rng, axes, transposed)
        gradient = laid_out(rng, reference(*tensors, **options).shape, tensors[0].dtype)
        assert_within_bound(function, reference, [*tensors, gradient], **options)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("padding", "side"), [("same", 12), ("valid", 9)])
def test_padding_by_name_and_no_batch_axis(rng, padding, side):
    tensors = torch.randn(5, 12, 12), torch.randn(7, 5, 4, 4), torch.randn(7), torch.randn(7, side, side)
    assert_within_bound(conv, pytorch_conv, tensors, padding=padding)


def test_a_wide_layer_goes_in_p_groups(rng, monkeypatch):
    monkeypatch.setattr(weight_gradient, "MOST_SUM_BYTES", 1)
    kernels._new_plan.cache_clear()
    tensors = torch.randn(2, 70, 9, 9), torch.randn(300, 70, 3, 3), torch.randn(300), torch.randn(2, 300, 9, 9)
    assert_within_bound(conv, pytorch_conv, tensors, padding=1)
    kernels._new_plan.cache_clear()


@pytest.mark.parametrize("space", [(61, 70), (9, 13, 18)])
@pytest.mark.parametrize("function", [conv, conv_transpose])
def test_threads_change_no_bit(rng, space, function):
    x, gradient = torch.randn(2, 3, 40, *space).unbind()
    x[:, 3] *= torch.rand(space) < 0.002  # its kernels are redone
    gradient[:, 5] *= torch.rand(space) < 0.01
    tensors = x, torch.randn(40, 40, *[3] * len(space)), torch.randn(40), gradient
    alone = results(function, *tensors, padding=1, always=True)
    for threads in (2, 7):
        torch.set_num_threads(threads)
        assert all(map(torch.equal, alone, results(function, *tensors, padding=1, always=True)))
