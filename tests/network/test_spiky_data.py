"""A network's promise is on the range of its output, which is that of the sky where hits saturate."""

import numpy as np
import pytest
from support.convolution import direct_sum
from support.hard_data import BANKS
from support.onnx_models import TOLERANCE, ModelWriter, assert_close

from hpcwino import Network


@pytest.mark.parametrize("hit", [1e4, 3e4, 1e5])
def test_hits_leave_the_sky_within_half_of_the_promise(hit):
    rng = np.random.default_rng(2027)
    x = rng.normal(100, 10, (1, 1, 150, 150)).astype(np.float32)
    x[rng.random(x.shape) < 0.003] = hit
    model, name, exact = ModelWriter(1, [None, None]), "x", x
    # As in a trained detector, a few channels answer to hits far more than the rest, and the last layer saturates.
    first = rng.random((48, 1, 3, 3)) / 450 * np.exp(rng.standard_normal((48, 1, 1, 1)))
    for filters in (first, BANKS["heavy-tailed"](rng, (48, 48, 3, 3)) / 100):
        filters = filters.astype(np.float32)
        name, exact = model.Conv(name, filters, pads=[1] * 4), direct_sum(exact, filters)
    model.Tanh(name)
    assert_close(Network(model.content())(x), np.tanh(exact), TOLERANCE / 2)
