"""Random layers against an independent sum, and against themselves under other threads and blocks."""

import numpy as np
import pytest
from support.convolution import ORDINARY, apply_counting, apply_in_blocks, direct_sum, worst_error
from support.layers import make_hostile, pick, random_layer

from hpcwino import Conv

SEEDS = range(120)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_layer_is_accurate(seed, isa):
    x, filters, bias, options, algorithm = random_layer(np.random.default_rng(seed))
    y, _ = apply_counting(Conv(filters, bias, algorithm=algorithm, **options), x)
    assert worst_error(y, x, filters, bias, **options) <= ORDINARY


@pytest.mark.parametrize("seed", SEEDS)
def test_hostile_data_stays_within_the_promise(seed, isa):
    rng = np.random.default_rng([1, seed])
    x, filters, bias, options, algorithm = random_layer(rng)
    make_hostile(rng, x)
    y, _ = apply_counting(Conv(filters, bias, algorithm=algorithm, **options), x)
    assert worst_error(y, x, filters, bias, **options) <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_bits_do_not_depend_on_threads_blocking_regions_or_strides(seed, isa):
    rng = np.random.default_rng([2, seed])
    x, filters, bias, options, algorithm = random_layer(rng)
    make_hostile(rng, x)
    options |= {"algorithm": algorithm, "post": pick(rng, "", "leaky:0.1", "relu,log1p")}
    expected = Conv(filters, bias, threads=1, **options)(x)
    blocking = pick(rng, "auto", "square", tuple(int(size) for size in rng.integers(1, 40, 3)))
    op = Conv(filters, bias, threads=pick(rng, 2, 3), blocking=blocking, **options)
    np.testing.assert_array_equal(apply_in_blocks(op, x, int(rng.integers(3, 20))), expected)
    order = rng.permutation(x.ndim)
    scrambled = np.flip(np.flip(x, order[0]).transpose(order).copy().transpose(np.argsort(order)), order[0])
    np.testing.assert_array_equal(op(scrambled), expected)


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_pytorch(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng([3, seed])
    x, filters, bias, options, algorithm = random_layer(rng)
    windows = [(taps - 1) * d + 1 for taps, d in zip(filters.shape[2:], options["dilation"], strict=True)]
    options = {name: options[name] for name in ("stride", "dilation", "groups")}
    options["padding"] = "same" if set(options["stride"]) == {1} else [window // 2 for window in windows]
    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    tensors = [None if array is None else torch.from_numpy(array).double() for array in (x, filters, bias)]
    expected = convolve(*tensors, **options).numpy()
    np.testing.assert_allclose(direct_sum(x, filters, bias, **options), expected, rtol=0, atol=1e-11)
    y = Conv(filters, bias, algorithm=algorithm, **options)(x)
    np.testing.assert_allclose(y, expected, rtol=0, atol=200 * np.finfo(x.dtype).eps * np.abs(expected).max())
