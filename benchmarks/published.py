"""Architectures of the field beside ONNX Runtime and OpenVINO in float32, and a job on patches beside MONAI.

python benchmarks/published.py [NAME ...] [--cache FOLDER] [--threads 2] [--small] [--layers] [--json results.json]
python benchmarks/published.py [NAME ...] [--cache FOLDER] --check

architectures.py names the packages that this needs. Exports take longer than the races, so give a --cache.
"""

import timing  # isort: skip

import argparse
import json
import sys
import tempfile
from pathlib import Path

import h5py
import networks
import numpy as np
import peers
import torch
from architectures import ARCHITECTURES, built, file_of
from monai.inferers import sliding_window_inference

import hpcwino
from hpcwino.engine import current_isa
from hpcwino.results.network_reading import check_reading

TOLERANCE = 1e-4  # of the output's range
LEAST_MEAN, LEAST_RATIO, LEAST_ON_PATCHES = 2.5, 1.3, 2.5
PEERS = ("ONNX Runtime", "OpenVINO")
JOB = "patches"
JOB_MODEL, JOB_SIDE = "monai-unet", 2.5  # the volume's, in patches


def noise_for(network: hpcwino.Network, space: tuple[int, ...]) -> np.ndarray:
    shape = (*space, network.channels) if network.lowering.model.channel_place == "last" else (network.channels, *space)
    return np.random.default_rng(0).standard_normal((1, *shape), np.float32)


def error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / np.ptp(expected)) if found.shape == expected.shape else np.inf


def check(name: str, dynamo: bool, folder: Path) -> bool:
    """Whole; in blocks, if they can be exact; on patches of the exported size; and as `verify` reads the file."""
    space = ARCHITECTURES[name].small
    path = str(file_of(name, space, folder, dynamo=dynamo))
    network = hpcwino.Network(path)
    x = noise_for(network, space)
    expected = peers.onnx_runtime_call(path, x, 1)()
    errors = {"whole": error(network(x), expected)}
    if not network.lowering.obstacles:
        errors["in blocks"] = error(network.in_blocks([*space[:-1], space[-1] // 2])(x), expected)
    if network.lowering.model.channel_place == "first":
        wider = noise_for(network, (*space[:-1], space[-1] * 3 // 2))

        def predict(patch: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(peers.onnx_runtime_call(path, patch.contiguous().numpy(), 1)())

        blended = sliding_window_inference(torch.from_numpy(wider), space, 1, predict, mode="gaussian")
        errors["on patches"] = error(network.in_blocks(patch=space)(wider), blended.numpy())
    check_reading(network.lowering.model.content)
    is_right = all(each <= TOLERANCE for each in errors.values())
    listed = ", ".join(f"{how} {each:.1e}" for how, each in errors.items())
    print(f"{name}, {'dynamo' if dynamo else 'TorchScript'}: {listed}: {'met' if is_right else 'MISSED'}", flush=True)
    return is_right


def race(name: str, space: tuple[int, ...], folder: Path, threads: int, shows_layers: bool) -> float:
    path = str(file_of(name, space, folder))
    network = hpcwino.Network(path, threads=threads)
    x = noise_for(network, space)
    calls = dict(
        zip(PEERS, (peers.onnx_runtime_call(path, x, threads), peers.openvino_call(path, x, threads)), strict=True)
    )
    if not error(network(x), calls[PEERS[0]]()) <= TOLERANCE:
        raise RuntimeError(f"{PEERS[0]} and hpcwino disagree on {name}")
    seconds = timing.race({**calls, "hpcwino": lambda: network(x)}, rounds=1, turn=0.3)
    ratio = min(seconds[peer] for peer in PEERS) / seconds["hpcwino"]
    times = " | ".join(f"{each * 1e3:.0f}" for each in seconds.values())
    print(f"| {name} | {'×'.join(map(str, space))} | {times} | {ratio:.2f} |", flush=True)
    if shows_layers:
        networks.print_layers(path, x, threads)
    return ratio


def race_on_patches(patch: tuple[int, ...], folder: Path, scratch: Path, threads: int) -> float:
    """From file to file. MONAI's model is built beforehand, and hpcwino's is read within the time."""
    path, model, source = file_of(JOB_MODEL, patch, folder), built(JOB_MODEL), scratch / "in.h5"
    with h5py.File(source, "w") as file:
        file["x"] = np.random.default_rng(0).standard_normal([int(JOB_SIDE * side) for side in patch], np.float32)
    torch.set_num_threads(threads)

    def in_monai(together: int, order: torch.memory_format) -> None:
        with h5py.File(source) as file, h5py.File(scratch / "monai.h5", "w") as out, torch.inference_mode():
            x = torch.from_numpy(file["x"][...])[None, None]
            y = sliding_window_inference(x, patch, together, model.to(memory_format=order), mode="gaussian")
            out["data"] = y[0].numpy()

    def in_hpcwino() -> None:
        network = hpcwino.Network(path, patch=patch)
        hpcwino.run(source, scratch / "ours.h5", network, threads=threads, overwrite=True, quiet=True)

    modes = {
        "MONAI/1": lambda: in_monai(1, torch.contiguous_format),
        "MONAI/4, channels last": lambda: in_monai(4, torch.channels_last_3d),
    }
    seconds = timing.race({**modes, "hpcwino": in_hpcwino}, rounds=1)
    with h5py.File(scratch / "ours.h5") as ours, h5py.File(scratch / "monai.h5") as theirs:
        if not error(ours["data"][...], theirs["data"][...]) <= TOLERANCE:
            raise RuntimeError("MONAI and hpcwino disagree")
    print(f"\nA job on patches: MONAI {seconds['MONAI']:.2f} s, hpcwino {seconds['hpcwino']:.2f} s")
    return seconds["MONAI"] / seconds["hpcwino"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*ARCHITECTURES, JOB], help=", ".join([*ARCHITECTURES, JOB]))
    parser.add_argument("--cache", type=Path, help="a folder that keeps the exported files")
    parser.add_argument("--check", action="store_true", help="compare results from both exporters, and time nothing")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--small", action="store_true", help="race at the sizes of the check")
    parser.add_argument("--layers", action="store_true", help="also time each of hpcwino's layers")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    names = [name for name in arguments.names if name != JOB]
    sizes = {name: each.small if arguments.small else each.usual for name, each in ARCHITECTURES.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if arguments.check:
            exports = [
                (name, dynamo) for name in names for dynamo in (False, True)[: 1 + bool(ARCHITECTURES[name].make)]
            ]
            return 0 if all([check(*export, folder) for export in exports]) else 1  # noqa: C419
        print(f"{current_isa()}, {arguments.threads} threads: milliseconds per image\n")
        print(f"| Network | Image | {' | '.join(PEERS)} | hpcwino | To best peer |\n{'|---' * 6}|")
        ratios = {name: race(name, sizes[name], folder, arguments.threads, arguments.layers) for name in names}
        met = []
        if ratios:
            met.append(timing.verdict("\nGeometric mean", timing.geometric_mean(ratios.values()), LEAST_MEAN))
            met.append(timing.verdict(f"Least, {min(ratios, key=ratios.get)}", min(ratios.values()), LEAST_RATIO))
        if JOB in arguments.names:
            ratios[JOB] = race_on_patches(sizes[JOB_MODEL], folder, Path(scratch), arguments.threads)
            met.append(timing.verdict("A job on patches", ratios[JOB], LEAST_ON_PATCHES))
    if arguments.json:
        arguments.json.write_text(json.dumps(ratios, indent=1))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
