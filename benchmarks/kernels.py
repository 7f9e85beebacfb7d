"""Kernel beside OpenCV's filter2D and scipy.ndimage, on one 2048² float32 image."""

import timing  # isort: skip

import sys

import cv2
import numpy as np
from scipy import ndimage

from hpcwino import Kernel

SIDE = 2048


def measure(x: np.ndarray, kernel: np.ndarray | str, threads: int) -> dict[str, float]:
    cv2.setNumThreads(threads)
    op, out = Kernel(kernel, flip=False, threads=threads), np.empty_like(x)
    if isinstance(kernel, str):
        sigma = float(kernel.partition(":")[2])
        peers = {
            "OpenCV": lambda: cv2.GaussianBlur(x, op.kernel.shape, sigma, out, borderType=cv2.BORDER_REFLECT),
            "SciPy": lambda: ndimage.gaussian_filter(x, sigma, output=out),
        }
    else:
        peers = {"OpenCV": lambda: cv2.filter2D(x, -1, kernel, out, borderType=cv2.BORDER_REFLECT)}
        if len(kernel) <= 7:
            peers["SciPy"] = lambda: ndimage.correlate(x, kernel, out)
    expected = op(x)
    for call in peers.values():
        call()
        np.testing.assert_allclose(out, expected, atol=1e-4 * np.abs(expected).max())
    return timing.race({"hpcwino": lambda: op(x, out=out), **peers, "copy": lambda: np.copyto(out, x)})


def main() -> int:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((SIDE, SIDE), np.float32)
    kernels = {f"{n}×{n}": rng.standard_normal((n, n), np.float32) for n in (3, 5, 7, 11, 25, 45)}
    kernels |= {name: name for name in ("gaussian:1", "gaussian:4")}
    met = []
    for threads in (1, 2):
        print(f"\n{threads} thread(s): milliseconds\n")
        print(f"| Kernel | hpcwino | OpenCV | SciPy | A copy | To OpenCV |\n{'|---' * 6}|")
        times = {}
        for name, kernel in kernels.items():
            row = times[name] = measure(x, kernel, threads)
            cells = [f"{1e3 * row[n]:.1f}" if n in row else "" for n in ("hpcwino", "OpenCV", "SciPy", "copy")]
            print(f"| {name} | {' | '.join(cells)} | {row['OpenCV'] / row['hpcwino']:.2f} |", flush=True)
        print()
        for peer, names, least in (
            ("OpenCV", ("3×3", "5×5", "7×7"), 2),
            ("SciPy", ("3×3", "5×5", "7×7"), 10),
            ("OpenCV", ("11×11", "gaussian:1", "gaussian:4"), 1),
            ("OpenCV", ("25×25",), 0.9),  # its Fourier transform equals a direct sum at the FMA peak
        ):
            worst = min(times[name][peer] / times[name]["hpcwino"] for name in names)
            met.append(timing.verdict(f"worst of {', '.join(names)} to {peer}", worst, least))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
