"""The whole job on two ranks, against a PyTorch script, and against its kernel plus a plain copy.

Each contender starts with its input in the page cache, as far as it fits, and syncs its output. hpcwino
is timed from outside, launcher and imports included; the others time themselves, after their imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import h5py
import numpy as np
from timing import SETTINGS, verdict

import hpcwino

CHANNELS, RANKS = 64, 2
POST = "floor:1e-6,log"
COPY_BYTES = 2**24


def weights():
    random = np.random.default_rng(0)
    return random.normal(0, 1 / 24, (CHANNELS, CHANNELS, 3, 3)).astype("f4"), np.ones(CHANNELS, "f4")


def write_source(images, side):
    random = np.random.default_rng(1)
    distinct = random.standard_normal((2, CHANNELS, side, side), np.float32)
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("images", (images, *distinct.shape[1:]), "f4")
        for index in range(images):
            dataset[index] = distinct[index % 2]


def script(comm, source, share):
    """script.py, in the faster of PyTorch's layouts."""
    import torch
    from script import convolve_file

    torch.set_num_threads(1)
    filters, bias = map(torch.from_numpy, weights())
    y = np.zeros((1, *source.shape[1:]), np.float32)

    def layer(x, memory_format):
        with torch.inference_mode():
            images = torch.from_numpy(x).contiguous(memory_format=memory_format)
            sums = torch.nn.functional.conv2d(images, filters, bias, padding=1)
            torch.clamp_min(sums, 1e-6, out=torch.from_numpy(y))
        return np.log(y, out=y)

    x, formats = source[:1], [torch.contiguous_format, torch.channels_last] * 2
    best = min(formats, key=lambda memory_format: timeit.timeit(lambda: layer(x, memory_format), number=1))
    yield
    convolve_file(source, "script.h5", y.shape[1:], lambda images: layer(images, best))


def kernel(comm, source, share):
    conv = hpcwino.Conv(*weights(), post=POST, threads=1)
    x = source[:1]
    y = conv(x)
    yield
    for _ in share:
        conv(x, out=y)


def copy(comm, source, share):
    image_bytes, buffer = source.nbytes // len(source), memoryview(bytearray(COPY_BYTES))
    start, stop = (source.id.get_offset() + index * image_bytes for index in (share.start, share.stop))
    yield
    reading, writing = os.open("in.h5", os.O_RDONLY), os.open("copy.h5", os.O_WRONLY | os.O_CREAT)
    for offset in range(start, stop, COPY_BYTES):
        os.pwrite(writing, buffer[: os.preadv(reading, [buffer[: stop - offset]], offset)], offset)
    os.fdatasync(writing)


# Each prepares, yields, and then does the timed part.
RIVALS = {"script": script, "kernel": kernel, "copy": copy}


def play(rival):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    with h5py.File("in.h5") as file:
        source = file["images"]
        share = range(len(source) * comm.rank // comm.size, len(source) * (comm.rank + 1) // comm.size)
        steps = RIVALS[rival](comm, source, share)
        next(steps)
        comm.Barrier()
        start = time.perf_counter()
        next(steps, None)
        comm.Barrier()
    if comm.rank == 0:
        print(time.perf_counter() - start)


def timed(name):
    """Seconds, with the last output gone and nothing else waiting for the disk."""
    Path(f"{name}.h5").unlink(missing_ok=True)
    os.sync()
    launch = ["mpiexec", "-n", str(RANKS), sys.executable]
    if name in RIVALS:
        return float(subprocess.check_output([*launch, __file__, "--play", name]))
    words = f"run in.h5 {name}.h5 --filters bank.h5 --post {POST} --threads 1 --quiet --report run.json"
    plain = {key: value for key, value in os.environ.items() if key not in SETTINGS}  # as users run it
    start = time.perf_counter()
    subprocess.run([*launch, "-m", "hpcwino", *words.split()], env=plain, check=True)
    return time.perf_counter() - start


def peak_memory():
    return json.loads(Path("run.json").read_text())["memory"]["peak_resident"]["max"]


def images_in(gigabytes, side):
    return RANKS * max(1, round(gigabytes * 1e9 / (RANKS * CHANNELS * side * side * 4)))


def compare(arguments):
    side, images = arguments.side, images_in(arguments.gigabytes, arguments.side)
    write_source(images, side)
    print(f"{images} images of {CHANNELS}×{side}×{side}, {os.path.getsize('in.h5') / 1e9:.2f} GB")
    rounds = [{name: timed(name) for name in ("job", *RIVALS)} for _ in range(arguments.rounds)]
    best = {name: min(times[name] for times in rounds) for name in rounds[0]}
    for name, seconds in best.items():
        print(f"{name:8}{seconds:8.2f} s, worst {max(times[name] for times in rounds):.2f} s")
    with h5py.File("job.h5") as ours, h5py.File("script.h5") as theirs:
        np.testing.assert_allclose(np.exp(ours["data"][-1]), np.exp(theirs["data"][-1]), atol=1e-3)
    for name in ("job", "script", "copy"):
        os.remove(f"{name}.h5")
    return [
        verdict("script / job", best["script"] / best["job"], 2.5),
        verdict("(kernel + copy) / job", (best["kernel"] + best["copy"]) / best["job"], 1 / 1.2),
    ]


def grow(arguments):
    """Both inputs should fit the page cache, or only one would be read from the disk."""
    images, seconds, memory = images_in(arguments.tenfold_from, arguments.side), [], []
    for count in (images, 10 * images):
        write_source(count, arguments.side)
        seconds.append(min(timed("job") for _ in range(arguments.rounds)))
        memory.append(peak_memory())
        print(f"{os.path.getsize('in.h5') / 1e9:5.1f} GB: {seconds[-1]:.2f} s, in {memory[-1] / 1e6:.0f} MB a rank")
    return [
        verdict("10 × time / time at ten times the size", 10 * seconds[0] / seconds[1], 1 / 1.1),
        verdict("memory / memory at ten times the size", memory[0] / memory[1], 1 / 1.1),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.0, help="of the input; the disk needs four times this")
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold-from", type=float, default=1.6, help="in gigabytes; 0 leaves that comparison out")
    parser.add_argument("--folder", default=".", help="on the disk to be measured")
    parser.add_argument("--play", choices=RIVALS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.play:
        return play(arguments.play)
    with tempfile.TemporaryDirectory(dir=os.path.abspath(arguments.folder)) as folder:
        os.chdir(folder)
        hpcwino.Conv(*weights()).save("bank.h5", like=(1, CHANNELS, arguments.side, arguments.side))
        met = compare(arguments) + (grow(arguments) if arguments.tenfold_from else [])
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
