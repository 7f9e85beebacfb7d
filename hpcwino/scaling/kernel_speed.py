"""Times a few typical operations, against this machine's peaks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcwino.engine import current_isa
from hpcwino.engine.peaks import best_rate, fma_peak
from hpcwino.operations.conv import Conv
from hpcwino.planning.boxes import Array, Shape

# The shapes of the data and of the filters.
LAYERS: dict[str, tuple[Shape, Shape, type]] = {
    "3×3, 64→64 on 224²": ((1, 64, 224, 224), (64, 64, 3, 3), np.float32),
    "3×3, 256→256 on 2 of 56²": ((2, 256, 56, 56), (256, 256, 3, 3), np.float32),
    "5×5, 64→64 on 160²": ((1, 64, 160, 160), (64, 64, 5, 5), np.float32),
    "3×3×3, 64→64 on 40³": ((1, 64, 40, 40, 40), (64, 64, 3, 3, 3), np.float32),
    "3×3, 64→64 on 224², float64": ((1, 64, 224, 224), (64, 64, 3, 3), np.float64),
    "1×1, 256→256 on 4 of 56²": ((4, 256, 56, 56), (256, 256, 1, 1), np.float32),
    "7×7, one channel of 2048²": ((1, 1, 2048, 2048), (1, 1, 7, 7), np.float32),
}


class Speed(NamedTuple):
    layer: str
    algorithm: str
    direct_equivalent_gflops: float
    executed_gflops: float
    peak_gflops: float


def measure_speeds(threads: int) -> Iterator[Speed]:
    for name, (shape, filter_shape, dtype) in LAYERS.items():
        yield _measure(name, shape, filter_shape, dtype, threads)


def _measure(name: str, shape: Shape, filter_shape: Shape, dtype: type, threads: int) -> Speed:
    rng = np.random.default_rng(0)
    conv = Conv(rng.standard_normal(filter_shape) / math.sqrt(math.prod(filter_shape[1:])), threads=threads)
    x: Array = np.asarray(rng.standard_normal(shape), dtype)
    plan, out = conv.plan(shape, dtype), conv(x)
    work = plan.work(shape[0], shape[2:])

    def call() -> float:
        conv(x, out=out)
        return 1e-9

    rate, peak = best_rate(call), fma_peak(current_isa(), dtype, threads) / 1e9
    return Speed(name, plan.facts()["algorithm"], rate * work.direct_flops, rate * work.executed_flops, peak)
