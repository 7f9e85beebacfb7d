"""Every way to reach a convolution, on shapes drawn by a seed, sorted by the gap to the best peer.

python benchmarks/survey.py [--seed 1] [--count 8]

Calls are on one thread. A first call includes building the operation; its peer is PyTorch, which builds
nothing. Jobs are whole processes, against script.py, and their times include each side's imports.
"""

import timing  # isort: skip

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import h5py
import numpy as np
import peers
from shapes import Shape

import hpcwino
from hpcwino import Conv, Kernel

Row = tuple[str, str, dict[str, float]]  # the route, the input, and each contender's seconds


def draw(rng: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def random_shape(rng: np.random.Generator, least_flops: float, most_flops: float) -> Shape:
    while True:
        axes, channels = rng.choice([1, 2, 2, 2, 3]), draw(rng, 3, 400)
        space = tuple(draw(rng, *((50, 50_000), (9, 900), (7, 120))[axes - 1]) for _ in range(axes))
        options = [{}, {}, {}, {"taps": 5}, {"taps": 1}, {"stride": 2}, {"dilation": 2}, {"groups": channels}]
        chosen = options[rng.integers(len(options))]
        filters = channels if "groups" in chosen else draw(rng, 8, 400)
        shape = Shape(rng.choice([1, draw(rng, 2, 400)]), channels, filters, space, **chosen)
        values = shape.batch * max(channels, filters) * math.prod(space)
        if least_flops <= shape.flops <= most_flops and values < 4e7:
            return shape


def calls(shape: Shape) -> Iterator[Row]:
    x, filters, bias = shape.arrays()
    last = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)

    def build() -> Conv:
        return Conv(filters, bias, threads=1, **shape.options)

    conv = build()
    ours = {"built": lambda: conv(x), "channels last": lambda: conv(last), "first call": lambda: build()(x)}
    times = timing.race(ours | peers.layer_peers(peers.Case(shape, x, filters, bias), 1, conv(x)))
    for route in ours:
        rivals = ["PyTorch"] if route == "first call" else [name for name in times if name not in ours]
        yield route, str(shape), {"hpcwino": times[route], **{name: times[name] for name in rivals}}


def kernel_call(rng: np.random.Generator) -> Row:
    shape, taps = (
        (rng.choice([1, draw(rng, 2, 300)]), draw(rng, 20, 700), draw(rng, 20, 700)),
        draw(rng, 3, 11) | 1,
    )
    x, kernel = rng.standard_normal(shape, np.float32), rng.standard_normal((taps, taps), np.float32)
    op, out = Kernel(kernel, flip=False, threads=1), np.empty_like(x)
    cv2.setNumThreads(1)

    def opencv() -> None:
        for image, result in zip(x, out, strict=True):
            cv2.filter2D(image, -1, kernel, result, borderType=cv2.BORDER_REFLECT)

    label = f"{'×'.join(map(str, shape))}, {taps} taps"
    return "Kernel", label, timing.race({"hpcwino": lambda: op(x, out=out), "OpenCV": opencv})


def log_call(rng: np.random.Generator) -> Row:
    x = rng.uniform(0.01, 1000, draw(rng, 1e3, 3e7)).astype(rng.choice(["float32", "float64"]))
    return (
        "log",
        f"{x.size} of {x.dtype}",
        timing.race({"hpcwino": lambda: hpcwino.log(x), "NumPy": lambda: np.log(x)}),
    )


def jobs(shape: Shape, folder: Path) -> Iterator[Row]:
    x, filters, _ = shape.arrays()
    np.save(folder / "w.npy", filters)
    with h5py.File(folder / "in.h5", "w") as file:
        file["plain"] = x
        file.create_dataset("gzip", data=x, chunks=(1, 1, *x.shape[2:]), compression="gzip", compression_opts=1)
    options = [f"--{name}={value}" for name, value in shape.options.items()]
    axes = "--axes=nc" + "zyx"[-len(shape.space) :]
    script = Path(__file__).with_name("script.py").resolve()
    for route, ranks, dataset in (
        ("command line", 1, "plain"),
        ("2 ranks", 2, "plain"),
        ("2 ranks, gzip", 2, "gzip"),
    ):
        launch = [*(["mpiexec", "-n", "2"] if ranks > 1 else []), sys.executable]
        ours = [
            "-m",
            "hpcwino",
            "run",
            f"in.h5:/{dataset}",
            "out.h5",
            "--filters=w.npy",
            "--overwrite",
            "--quiet",
            axes,
        ]
        commands = {"hpcwino": ours, "script": [script, "in.h5", dataset, "script.h5", "w.npy"]}
        contenders = {
            name: lambda words=[*launch, *words, *options]: subprocess.run(words, cwd=folder, check=True)
            for name, words in commands.items()
        }
        yield route, str(shape), timing.race(contenders, rounds=1)


def gap(row: Row) -> tuple[float, str]:
    times = row[2]
    peer = min((name for name in times if name != "hpcwino"), key=times.__getitem__)
    return times[peer] / times["hpcwino"], peer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=8, help="of small shapes, and of large ones")
    arguments = parser.parse_args()
    rng, rows = np.random.default_rng(arguments.seed), []
    for flops in ((1e6, 2e8), (2e8, 2e10)):
        layers = [random_shape(rng, *flops) for _ in range(arguments.count)]
        rows += [row for shape in layers for row in calls(shape)]
        rows += [call(rng) for call in (kernel_call, kernel_call, log_call)]
        with tempfile.TemporaryDirectory() as folder:
            rows += jobs(max(layers, key=lambda shape: (shape.batch > 1, shape.flops)), Path(folder))
    print(f"| Route | Input | hpcwino, ms | Best peer | Its time over ours |\n{'|---' * 5}|")
    for row in sorted(rows, key=gap):
        ratio, peer = gap(row)
        print(f"| {row[0]} | {row[1]} | {1e3 * row[2]['hpcwino']:.3g} | {peer} | {ratio:.2f} |")
    return 0 if timing.verdict("\nworst row", min(map(gap, rows))[0], 1) else 1


if __name__ == "__main__":
    sys.exit(main())
