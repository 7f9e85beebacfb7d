"""The layers that the benchmarks time."""

import math
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    batch: int
    channels: int
    filters: int
    space: tuple[int, ...]
    taps: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    dtype: str = "float32"

    def __str__(self) -> str:
        words = [f"{self.batch}, {self.channels}→{self.filters}, {'×'.join(map(str, self.space))}"]
        words += [f"{self.taps} tap{'s' * (self.taps > 1)}"] * (self.taps != 3)
        words += [f"{name} {size}" for name in ("stride", "dilation", "groups") if (size := getattr(self, name)) > 1]
        return ", ".join(words + ["float64"] * (self.dtype == "float64"))

    @property
    def options(self) -> dict:
        """As PyTorch and hpcwino both spell them. Each side is padded by half the window."""
        padding = (self.taps - 1) * self.dilation // 2
        return {"stride": self.stride, "padding": padding, "dilation": self.dilation, "groups": self.groups}

    @property
    def flops(self) -> float:
        """Of the direct sum."""
        outputs = math.prod(-(-side // self.stride) for side in self.space)
        return 2.0 * self.batch * outputs * self.filters * self.channels // self.groups * self.taps ** len(self.space)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rectified Gaussian data, as a network's layers see it, with Gaussian filters and bias."""
        rng = np.random.default_rng(0)
        x = np.maximum(rng.standard_normal((self.batch, self.channels, *self.space), self.dtype), 0)
        taps = (self.channels // self.groups, *[self.taps] * len(self.space))
        filters = rng.standard_normal((self.filters, *taps), self.dtype) / math.sqrt(math.prod(taps))
        return x, filters, rng.standard_normal(self.filters, self.dtype)


def square(batch: int, channels: int, side: int, axes: int = 2, **options) -> Shape:
    return Shape(batch, channels, options.pop("filters", channels), (side,) * axes, **options)


def random_layers(seed: int, count: int) -> list[Shape]:
    """3×3 layers of 32 to 1024 channels, with odd sizes and batches of up to hundreds, of 2 to 30 GFLOP."""
    rng = np.random.default_rng(seed)

    def draw(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    layers: list[Shape] = []
    while len(layers) < count:
        channels, side = draw(32, 1024), draw(12, 600)
        filters = min(1024, max(32, draw(channels / 2, channels * 2)))
        layer = Shape(draw(1, 300) if len(layers) % 2 else 1, channels, filters, (side, draw(side / 1.5, side * 1.5)))
        if 2e9 <= layer.flops <= 30e9:
            layers.append(layer)
    return layers


NINE = [
    square(1, 32, 512),
    square(1, 64, 512),
    square(1, 64, 224),
    square(8, 64, 56),
    square(1, 128, 112),
    square(2, 256, 56),
    square(8, 512, 28),
    square(16, 512, 14),
    square(1, 1008, 60),
]
VOLUMES = [square(1, 32, 64, 3), square(1, 64, 40, 3), square(2, 128, 20, 3), Shape(1, 48, 40, (19, 75, 83))]
FIVE_TAPS = [square(1, 32, 256, taps=5), square(1, 64, 150, taps=5), square(4, 192, 28, taps=5)]
DOUBLES = [square(1, c, side, dtype="float64") for c, side in ((32, 384), (64, 224), (128, 112), (256, 56))]
OTHERS = [
    square(1, 64, 224, taps=1),
    square(4, 256, 56, taps=1, filters=64),
    square(8, 512, 14, taps=1, filters=1024),
    square(1, 64, 224, stride=2, filters=128),
    square(8, 256, 28, stride=2, filters=512),
    square(4, 256, 56, taps=1, stride=2, filters=512),
    square(1, 64, 160, dilation=2),
    square(1, 256, 64, dilation=12),
    square(1, 64, 256, groups=64),
    square(8, 192, 56, groups=192, taps=7),
    square(8, 144, 56, groups=144, stride=2),
    square(16, 512, 14, groups=512),
    square(4, 256, 56, groups=32),
    square(4, 64, 16000, 1),
    square(8, 128, 2000, 1, taps=9),
    square(1, 1, 2_000_000, 1, taps=31),
    square(1, 3, 512, filters=64),
    square(8, 3, 224, filters=64, taps=7, stride=2),
    square(1, 1, 1024, filters=16),
    square(1, 64, 384, filters=1),
    square(1, 1, 96, 3, filters=32),
    square(1, 1, 768, taps=25),
    square(1, 16, 96, taps=25),
]
# Small or odd planes, which leave lanes idle here, but not in the peers' layouts.
SMALL = [
    square(8, 960, 7, groups=960),
    square(8, 576, 14, groups=576, stride=2),
    square(2, 64, 65, groups=64, dilation=2),
    square(1, 32, 40, 3, groups=32),
    square(8, 960, 7, taps=1, filters=160),
    square(1, 2048, 7, taps=1, filters=512),
    square(1, 32, 101, stride=2, filters=64),
    square(1, 3, 224, stride=2, filters=32),
]


def suites(seed: int) -> dict[str, list[Shape]]:
    random = random_layers(seed, 10)
    return {
        "nine": NINE,
        "random": random,
        "volumes": VOLUMES,
        "five": FIVE_TAPS,
        "doubles": DOUBLES,
        "others": OTHERS,
        "small": SMALL,
    }
