"""Smoothing compressed data on two cores: against an mpi4py, h5py and OpenCV script, and against dask-image.

Each contender starts with its input in the page cache, and syncs its output. hpcwino is timed from outside, imports
included, in the faster of two threads and two ranks; the others time themselves, after their imports.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from timing import SETTINGS, race, verdict

from hpcwino.planning.boxes import cut, whole
from hpcwino.storage.address import Address
from hpcwino.storage.files import sync_tree
from hpcwino.storage.formats import describe_source
from hpcwino.storage.workers import Workers

CORES, SIGMA = 2, 2.0
CHUNK_SIDE = 512
DECODED_IMAGES = 8


def write_sources(images, side):
    """A pattern under a camera's noise. Two images are compressed, and their chunks are repeated."""
    import zarr

    y, x = np.ogrid[:side, :side]
    distinct = (
        1000 + 300 * np.sin(y / 90) * np.cos(x / 70) + np.random.default_rng(0).normal(0, 20, (2, side, side))
    ).astype("f4")
    shape, chunks = (images, side, side), (1, min(side, CHUNK_SIDE), min(side, CHUNK_SIDE))
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("x", shape, "f4", chunks=chunks, compression="gzip", shuffle=True)
        dataset[:2] = distinct
        for box in cut((range(2, images), *whole(shape)[1:]), chunks):
            image, *corner = (span.start for span in box)
            dataset.id.write_direct_chunk((image, *corner), dataset.id.read_direct_chunk((image % 2, *corner))[1])
    zarr.create_array("in.zarr", shape=shape, dtype="f4", chunks=chunks, compressors=blosc())[:2] = distinct
    for image in range(2, images):
        shutil.copytree(f"in.zarr/c/{image % 2}", f"in.zarr/c/{image}")


def blosc():
    """What `--compress zstd` means in Zarr."""
    from zarr.codecs import BloscCodec

    return BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", blocksize=2**18)


def script(_):
    """Serial h5py cannot compress into one file from two ranks, so each has a file of its own, at the fastest level."""
    import cv2
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    cv2.setNumThreads(1)
    comm.Barrier()
    start = time.perf_counter()
    with h5py.File("in.h5") as file, h5py.File(name := f"script/{comm.rank}.h5", "w") as out:
        source = file["x"]
        share = range(len(source) * comm.rank // comm.size, len(source) * (comm.rank + 1) // comm.size)
        options = {"chunks": source.chunks, "compression": 1, "shuffle": True}
        target = out.create_dataset("data", (len(share), *source.shape[1:]), "f4", **options)
        x, y = np.empty((2, *source.shape[1:]), np.float32)
        for index in share:
            source.read_direct(x, np.s_[index])
            cv2.GaussianBlur(x, (0, 0), SIGMA, y, borderType=cv2.BORDER_REFLECT)
            target.write_direct(y, None, np.s_[index - share.start])
    with open(name) as stream:
        os.fdatasync(stream.fileno())
    comm.Barrier()
    return time.perf_counter() - start if comm.rank == 0 else None


def dask_image(blocks):
    """In blocks of the store's chunks, or of whole images, which need no halos."""
    import dask
    import dask.array
    import zarr
    from dask_image.ndfilters import gaussian_filter

    start = time.perf_counter()
    x = dask.array.from_zarr("in.zarr", chunks=(1, -1, -1) if blocks == "images" else None)
    target = zarr.create_array("dask/out.zarr", shape=x.shape, dtype=x.dtype, chunks=x.chunksize, compressors=blosc())
    with dask.config.set(scheduler="threads", num_workers=CORES):
        dask.array.store(gaussian_filter(x, (0, SIGMA, SIGMA)), target, lock=False)
    sync_tree(Path("dask"))
    return time.perf_counter() - start


RIVALS = {"script": script, "dask": dask_image}
JOBS = {"gzip": "in.h5 gzip/out.h5 --compress gzip", "zarr": "in.zarr zarr/out.zarr --compress zstd"}
MODES = {"gzip": ("threads", "ranks"), "script": ("ranks",), "zarr": ("threads", "ranks"), "dask": ("chunks", "images")}


def timed(name, mode):
    """Seconds, with the last output gone and nothing else waiting for the disk."""
    shutil.rmtree(name, ignore_errors=True)
    os.mkdir(name)
    os.sync()
    has_ranks = mode == "ranks"
    python = [*["mpiexec", "-n", str(CORES)] * has_ranks, sys.executable]
    if name in RIVALS:
        return float(subprocess.check_output([*python, __file__, "--play", name, mode]))
    words = f"run {JOBS[name]} --kernel gaussian:{SIGMA} --threads {1 if has_ranks else CORES} --quiet"
    plain = {key: value for key, value in os.environ.items() if key not in SETTINGS}  # as users run it
    start = time.perf_counter()
    subprocess.run([*python, "-m", "hpcwino", *words.split()], env=plain, check=True)
    return time.perf_counter() - start


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def compare(rounds):
    import zarr

    best = dict.fromkeys(((name, mode) for name, modes in MODES.items() for mode in modes), np.inf)
    for _ in range(rounds):
        for (name, mode), seconds in best.items():
            if seconds == np.inf or seconds < 1.5 * min(best[name, other] for other in MODES[name]):
                best[name, mode] = min(seconds, timed(name, mode))
    for (name, mode), seconds in best.items():
        print(f"{name:8}{mode:8}{seconds:8.2f} s")
    with h5py.File("gzip/out.h5") as ours, h5py.File("script/0.h5") as theirs:
        np.testing.assert_allclose(ours["data"][0], theirs["data"][0], rtol=1e-5)
    np.testing.assert_allclose(zarr.open("zarr/out.zarr/data")[-1], zarr.open("dask/out.zarr")[-1], rtol=1e-5)
    fastest = {name: min(best[name, mode] for mode in modes) for name, modes in MODES.items()}
    return [
        verdict("gzip to gzip: script / job", fastest["script"] / fastest["gzip"], 3),
        verdict("gzip to gzip: the script's bytes / the job's", size_of("script") / size_of("gzip"), 1 / 1.1),
        verdict("Zarr to Zarr: dask-image / job", fastest["dask"] / fastest["zarr"], 3),
    ]


def decode(rounds):
    source = describe_source(Address(Path("in.h5"), "/x"))
    box = whole((min(DECODED_IMAGES, source.shape[0]), *source.shape[1:]))
    out = np.empty(tuple(map(len, box)), np.float32)
    with source.open(0, Workers(1)) as one, source.open(0, Workers(CORES, 2**30)) as two:
        best = race({"one": lambda: one.read(box, out), "two": lambda: two.read(box, out)}, rounds)
    print(f"decoding: {out.nbytes / best['one'] / 1e6:.0f} MB/s on one thread")
    return [verdict("decoding: one thread / two", best["one"] / best["two"], 1.7)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--gigabytes", type=float, default=1.0, help="before compression; the disk needs six times this"
    )
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--folder", default=".", help="on the disk to be measured")
    parser.add_argument("--play", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.play:
        if seconds := RIVALS[arguments.play[0]](arguments.play[1]):
            print(seconds)
        return 0
    images = CORES * max(2, round(arguments.gigabytes * 1e9 / (CORES * 4 * arguments.side**2)))
    with tempfile.TemporaryDirectory(dir=os.path.abspath(arguments.folder)) as folder:
        os.chdir(folder)
        write_sources(images, arguments.side)
        print(
            f"{images} images of {arguments.side}×{arguments.side}, {os.path.getsize('in.h5') / 1e9:.2f} GB with gzip"
        )
        return 0 if all(decode(arguments.rounds) + compare(arguments.rounds)) else 1


if __name__ == "__main__":
    sys.exit(main())
