"""Whole networks, with default settings, beside ONNX Runtime and OpenVINO.

python benchmarks/networks.py [dncnn unet2d unet3d ...] [--threads 1,2] [--layers] [--json results.json]
"""

import timing  # isort: skip

import argparse
import collections
import json
import runpy
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import peers

from hpcwino import Network
from hpcwino.engine import current_isa
from hpcwino.graph.execution import Executor

MODELS = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/torch_models.py"))
UNet = MODELS["UNet"]
# For each: its description, the model, and the size of the image.
NETWORKS = {
    "dncnn": ("DnCNN, 17 layers of 64", lambda: MODELS["dncnn"](64, 17), (512, 512)),
    "unet2d": ("2-D U-Net, 64 to 1024", lambda: UNet(2, (64, 128, 256, 512, 1024)), (512, 512)),
    "unet3d": ("3-D U-Net, 32 to 256", lambda: UNet(3, (32, 64, 128, 256)), (64, 96, 96)),
    "unet2d-linear": (
        "2-D U-Net, 32 to 256, bilinear",
        lambda: UNet(2, (32, 64, 128, 256), "linear"),
        (512, 512),
    ),
    "unet3d-linear": (
        "3-D U-Net, 32 to 128, trilinear",
        lambda: UNet(3, (32, 64, 128), "linear"),
        (64, 96, 96),
    ),
    "espcn": ("ESPCN, 64, scale 3", lambda: MODELS["espcn"](64), (512, 512)),
}
TARGETED = ("dncnn", "unet2d", "unet3d")
LEAST_RATIO = 2
CONTENDERS = ("ONNX Runtime", "OpenVINO", "hpcwino")


def measure(path: str, x: np.ndarray, threads: int) -> dict[str, float]:
    network = Network(path, threads=threads)
    calls = (
        peers.onnx_runtime_call(path, x, threads),
        peers.openvino_call(path, x, threads),
        lambda: network(x),
    )
    contenders = dict(zip(CONTENDERS, calls, strict=True))
    ours = network(x)
    for name in CONTENDERS[:-1]:
        if not np.abs(contenders[name]() - ours).max() <= 1e-4 * np.ptp(ours):
            raise RuntimeError(f"{name} and hpcwino disagree")
    return timing.race(contenders)


def print_layers(path: str, x: np.ndarray, threads: int) -> None:
    """Where hpcwino's time goes: the best of four calls for each layer."""
    network, seconds = Network(path, threads=threads), collections.defaultdict(list)

    def timed(layer, action):
        def call(*arguments):
            start = time.perf_counter()
            counts = action(*arguments)
            seconds[layer].append((time.perf_counter() - start, counts))
            return counts

        return call

    prepare = Executor._prepare
    with mock.patch.object(Executor, "_prepare", lambda self, layer, box: timed(layer, prepare(self, layer, box))):
        for _ in range(4):  # the first also transforms the filters
            network(x)
    for layer, calls in seconds.items():
        best, counts = min(calls, key=lambda call: call[0])
        guard = f"  {counts.redone_tiles / counts.tiles:.0%} of tiles redone" if counts and counts.tiles else ""
        shapes = f"{layer.source.channels} → {layer.result.shape[1:]}"
        print(f"{best * 1e3:9.2f} ms  {type(layer).__name__} {shapes}{guard}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=TARGETED, help=", ".join(NETWORKS))
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--side", type=int, help="of the image, in place of each network's own")
    parser.add_argument("--layers", action="store_true", help="also time each of hpcwino's layers")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    print(f"{current_isa()}: milliseconds per image\n")
    print(f"| Network | Image | Threads | {' | '.join(CONTENDERS)} | To best peer |\n{'|---' * 7}|")
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.networks:
            title, make, space = NETWORKS[name]
            space = (arguments.side,) * len(space) if arguments.side else space
            x = np.random.default_rng(0).standard_normal((1, 1, *space), np.float32)
            path = MODELS["export"](make(), x.shape, f"{folder}/{name}.onnx", dynamo=False)
            for threads in map(int, arguments.threads.split(",")):
                seconds = measure(path, x, threads)
                ratio = min(seconds[peer] for peer in CONTENDERS[:-1]) / seconds["hpcwino"]
                rows[f"{name}/{threads}"] = {"network": name, "seconds": seconds, "ratio": ratio}
                times = " | ".join(f"{seconds[each] * 1e3:.0f}" for each in CONTENDERS)
                print(
                    f"| {title} | {'×'.join(map(str, space))} | {threads} | {times} | {ratio:.2f} |",
                    flush=True,
                )
                if arguments.layers:
                    print_layers(path, x, threads)
    print()
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    met = [timing.verdict(key, row["ratio"], LEAST_RATIO) for key, row in rows.items() if row["network"] in TARGETED]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
