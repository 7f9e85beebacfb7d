"""The rival of `hpcwino run`: what a careful user would write with mpi4py, h5py, PyTorch and NumPy."""

import argparse
import os
from collections.abc import Callable

import h5py
import numpy as np
import torch
from mpi4py import MPI


def own_share(count: int) -> range:
    comm = MPI.COMM_WORLD
    return range(count * comm.rank // comm.size, count * (comm.rank + 1) // comm.size)


def convolve_file(source: h5py.Dataset, target: str, shape: tuple, layer: Callable, batch: int = 1) -> None:
    """All ranks write one file at once, from a reused buffer. `shape` is that of one image's result."""
    comm, offset = MPI.COMM_WORLD, None
    if comm.rank == 0:
        plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        with h5py.File(target, "w") as file:
            offset = file.create_dataset("data", (len(source), *shape), "f4", dcpl=plist).id.get_offset()
    offset, share = comm.bcast(offset), own_share(len(source))
    buffer = np.empty((batch, *source.shape[1:]), np.float32)
    with open(target, "r+b", buffering=0) as out:
        for first in share[::batch]:
            x = buffer[: share.stop - first]
            source.read_direct(x, np.s_[first : first + len(x)])
            y = layer(x)
            os.pwrite(out.fileno(), y, offset + first * y[0].nbytes)
        os.fdatasync(out.fileno())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "dataset", "target", "filters"):
        parser.add_argument(name)
    names = ("stride", "padding", "dilation", "groups")
    for name in names:
        parser.add_argument(f"--{name}", type=int, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // MPI.COMM_WORLD.size))
    filters = torch.from_numpy(np.load(arguments.filters))
    convolve = getattr(torch.nn.functional, f"conv{filters.ndim - 2}d")

    def layer(x: np.ndarray) -> np.ndarray:
        return convolve(torch.from_numpy(x), filters, **{name: getattr(arguments, name) for name in names}).numpy()

    with h5py.File(arguments.source) as file:
        source = file[arguments.dataset]
        shape = layer(np.zeros((1, *source.shape[1:]), np.float32)).shape[1:]
        convolve_file(source, arguments.target, shape, layer, max(1, len(source) * 2**24 // source.nbytes))


if __name__ == "__main__":
    main()
