"""Wide kernels of random sizes, beside the best of OpenCV, SciPy and PyTorch, in float32.

python benchmarks/wide_kernels.py [--seed N] [--threads 1] [--cases 2] [--shrink 1] [peers holes choice guard axes]

peers:  against the best peer
holes:  1% of scattered NaN, against astropy's convolve_fft
choice: the planner's pick against each of our own algorithms, around their crossings
guard:  data on which the guard always trips, against the direct sum
axes:   a line along the first axis, against one along the last
"""

import timing  # isort: skip

import argparse
import functools
import math
import sys
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import scipy.fft
import torch
from astropy.convolution import convolve_fft
from scipy import ndimage, signal

from hpcwino import Kernel
from hpcwino.algorithms import best_plan, box, direct, fft, separable
from hpcwino.operations.kernel import KernelBank

SIDES = {1: 1 << 22, 2: 1800, 3: 150}
Calls = dict[str, Callable[[], object]]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.rng, self.threads = np.random.default_rng(arguments.seed), arguments.threads
        self._cases, self._shrink = arguments.cases, arguments.shrink

    def sizes(self, least: int, most: int) -> Iterator[int]:
        """Odd ones, spread over the range on a logarithmic scale."""
        for number in range(self._cases):
            size = least * (most / least) ** ((number + self.rng.random()) / self._cases)
            yield max(3, int(size / self._shrink)) | 1

    def data(self, axes: int) -> np.ndarray:
        sides = SIDES[axes] * self.rng.uniform(0.8, 1.2, axes) / self._shrink ** (2 / axes)
        return self.rng.standard_normal(sides.astype(int), np.float32)

    def kernel(self, *taps: int) -> np.ndarray:
        """Of both signs, or of one."""
        return self.rng.random(taps, np.float32) - np.float32(self.rng.choice([0, 0.5]))

    def ours(self, kind: type, kernel: np.ndarray | str, x: np.ndarray, **options: str) -> Callable[[], np.ndarray]:
        op = kind(kernel, **{"boundary": "constant", **options}, threads=self.threads)
        return functools.partial(op, x, out=op(x))

    def forced(self, op: Kernel, x: np.ndarray, *algorithms: Callable) -> Callable[[], object]:
        problem = op._problem(x.shape, x.dtype, op.plan(x.shape).machine)
        plan = best_plan(problem, op._weights_for(problem), algorithms)
        out = np.empty(plan.output_shape, x.dtype)
        return lambda: plan.apply(x[None, None], tuple(map(range, x.shape)), out)


def by_torch(x: np.ndarray, kernels: np.ndarray) -> Callable[[], np.ndarray]:
    """With the kernels' spectra made beforehand, as ours are."""
    shape = [scipy.fft.next_fast_len(n + k // 2, real=True) for n, k in zip(x.shape, kernels.shape[1:], strict=True)]
    axes = list(range(-x.ndim, 0))
    spectra, data = torch.fft.rfftn(torch.from_numpy(kernels), shape, axes), torch.from_numpy(x)
    kept = [slice(k // 2, k // 2 + n) for n, k in zip(x.shape, kernels.shape[1:], strict=True)]
    return lambda: torch.fft.irfftn(torch.fft.rfftn(data, shape) * spectra, shape, axes)[:, *kept].numpy()


def convolving_peers(x: np.ndarray, kernels: np.ndarray) -> Calls:
    stack, axes = np.broadcast_to(x, (len(kernels), *x.shape)), range(1, x.ndim + 1)
    same = (slice(None), *(slice(k // 2, k // 2 + n) for n, k in zip(x.shape, kernels.shape[1:], strict=True)))
    calls: Calls = {
        "SciPy/fft": lambda: signal.fftconvolve(stack[:1], kernels, axes=axes)[same],
        "SciPy/oa": lambda: signal.oaconvolve(stack[:1], kernels, axes=axes)[same],
        "PyTorch": by_torch(x, kernels),
    }
    if x.ndim == 2:
        flipped, out = np.ascontiguousarray(kernels[:, ::-1, ::-1]), np.empty_like(stack, order="C")
        calls["OpenCV"] = lambda: [
            cv2.filter2D(x, -1, kernel, own, borderType=cv2.BORDER_CONSTANT)
            for kernel, own in zip(flipped, out, strict=True)
        ]
    return calls


def versus(label: str, ours: Callable[[], np.ndarray], others: Calls, agree: bool = True) -> float:
    """The best other's time over ours."""
    for call in others.values() if agree else ():
        exact = ours()
        np.testing.assert_allclose(np.reshape(call(), exact.shape), exact, rtol=0, atol=1e-3 * np.abs(exact).max())
    times = timing.race({"hpcwino": ours, **others}, rounds=2, turn=0.05)
    ratio = min(seconds for name, seconds in times.items() if name != "hpcwino") / times["hpcwino"]
    print(f"| {label} | {', '.join(f'{name} {1e3 * t:.1f}' for name, t in times.items())} | {ratio:.2f} |", flush=True)
    return ratio


def peers(bench: Bench) -> list[bool]:
    ratios = []
    for axes, least, most, count in ((2, 15, 255, 1), (3, 9, 33, 1), (1, 100, 30_000, 1), (2, 15, 255, 8)):
        for side in bench.sizes(least, most):
            x, kernels = bench.data(axes), bench.kernel(count, *[side] * axes)
            ours = bench.ours(KernelBank, kernels, x) if count > 1 else bench.ours(Kernel, kernels[0], x)
            ratios.append(versus(f"{x.shape}, {kernels.shape}", ours, convolving_peers(x, kernels)))
    for width in bench.sizes(5, 501):
        x = bench.data(2)
        out = np.empty_like(x)
        others = {
            "OpenCV": functools.partial(cv2.blur, x, (width, width), out, borderType=cv2.BORDER_REFLECT),
            "SciPy": functools.partial(ndimage.uniform_filter, x, width, out),
        }
        ratios.append(
            versus(f"{x.shape}, box:{width}", bench.ours(Kernel, f"box:{width}", x, boundary="symmetric"), others)
        )
    return [
        timing.verdict("geometric mean", timing.geometric_mean(ratios), 2),
        timing.verdict("worst", min(ratios), 1.5),
    ]


def holes(bench: Bench) -> list[bool]:
    ratios = []
    for side in bench.sizes(15, 255):
        x, kernel = bench.data(2)[:1000, :1000].copy(), bench.rng.random((side, side))
        x[bench.rng.random(x.shape) < 0.01] = np.nan
        kernel /= kernel.sum()
        peer = functools.partial(convolve_fft, x, kernel, fftn=scipy.fft.fftn, ifftn=scipy.fft.ifftn)
        ratios.append(
            versus(f"{side}², 1% NaN", bench.ours(Kernel, kernel, x, missing="interpolate"), {"astropy": peer})
        )
    return [timing.verdict("worst", min(ratios), 4)]


def choice(bench: Bench) -> list[bool]:
    ratios = []
    for axes, least, most in ((1, 50, 300), (2, 7, 19), (3, 4, 8)):
        for side in bench.sizes(least, most):
            x, op = bench.data(axes), Kernel(bench.kernel(*[side] * axes), threads=bench.threads)
            others = {"direct": bench.forced(op, x, direct.offer), "FFT": bench.forced(op, x, fft.forced_offer)}
            label = f"{side}^{axes}: {op.plan(x.shape).facts()['algorithm']}"
            ratios.append(versus(label, functools.partial(op, x, out=op(x)), others, agree=False))
    for name in (*(f"box:{n}" for n in bench.sizes(5, 15)), *(f"gaussian:{n / 8}" for n in bench.sizes(41, 300))):
        x, op = bench.data(2), Kernel(name, threads=bench.threads)
        others = {"sweeps": bench.forced(op, x, separable.offer_sweeps, direct.offer)}
        if name.startswith("box"):
            others["box"] = bench.forced(op, x, box.offer, direct.offer)
        label = f"{name}: {op.plan(x.shape).facts().get('passes') or op.plan(x.shape).facts()['algorithm']}"
        ratios.append(versus(label, functools.partial(op, x, out=op(x)), others, agree=False))
    return [timing.verdict("worst", min(ratios), 1 / 1.1)]


def guard(bench: Bench) -> list[bool]:
    """Bands of values that are each far fainter than the last, so that no cutoff helps."""
    ratios = []
    for side in bench.sizes(13, 61):
        x, op = bench.data(2)[:1000].copy(), Kernel(bench.kernel(side, side), threads=bench.threads)
        x *= np.exp(-(np.arange(len(x), dtype=np.float32) % 100) / 2)[:, None]
        others = {"direct": bench.forced(op, x, direct.offer)}
        ratios.append(versus(f"{side}², fading bands", functools.partial(op, x, out=op(x)), others, agree=False))
    return [timing.verdict("worst", min(ratios), 1 / 1.25)]


def axes(bench: Bench) -> list[bool]:
    ratios = []
    for taps in bench.sizes(9, 1001):
        x, line = bench.data(2), bench.kernel(taps)
        side = math.isqrt(x.shape[1])
        stack = x[:, : side * side].reshape(-1, side, side).copy()
        last = bench.ours(Kernel, line, np.moveaxis(stack, 0, -1).copy())
        ratios.append(versus(f"{taps} taps", bench.ours(Kernel, line[:, None, None], stack), {"last": last}, False))
    return [timing.verdict("worst", min(ratios), 0.8)]


def main() -> int:
    parts = {part.__name__: part for part in (peers, holes, choice, guard, axes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--seed", type=int, help="default: a fresh one")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cases", type=int, default=2, help="of each kind")
    parser.add_argument("--shrink", type=float, default=1, help="divides all sizes")
    arguments = parser.parse_args()
    cv2.setNumThreads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    bench, met = Bench(arguments), []
    with scipy.fft.set_workers(arguments.threads):
        for name in arguments.parts or parts:
            print(f"\n| {name} | Milliseconds | The best other over hpcwino |\n|---|---|---|")
            met += parts[name](bench)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
