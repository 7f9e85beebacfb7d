"""A dataset of noise in [0, 1). A value depends only on its position, so any rank can make any box."""

import math
import secrets
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.job import DEFAULT_NAME
from hpcwino.driver.units import format_bytes
from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Array, Box, Shape, pieces, shape_of, slices, whole
from hpcwino.scaling.checksum import scramble
from hpcwino.storage.assembly import header_units, write_together
from hpcwino.storage.boxes import CACHED_VALUES, run_starts
from hpcwino.storage.codecs import as_bytes
from hpcwino.storage.hdf5.files import create_file
from hpcwino.storage.hdf5.output import data_offset
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.protocols import Reader, Source
from hpcwino.storage.shared_file import Segment, SharedFile
from hpcwino.storage.workers import ALONE, Workers

PIECE_VALUES = 2**22
ODD_FACTOR = np.uint32(0x9E3779B1)


def fill(box: Box, out: Array) -> None:
    """Each axis gives its indices random keys; a value is its keys, mixed."""
    keys = [
        scramble(np.arange(span.start, span.stop, dtype=np.uint64), axis).astype(np.uint32)
        for axis, span in enumerate(box)
    ]
    for piece in pieces(box, 4 * CACHED_VALUES):
        index = slices(piece, box)
        mixed = np.zeros((), np.uint32)
        for key, part in zip(keys, index, strict=True):
            mixed = (mixed[..., None] ^ key[part]) * ODD_FACTOR
        np.multiply(mixed >> 8, 2.0**-24, out=out[index], dtype=out.dtype)


class NoiseReader(Reader):
    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        fill(box, out)
        return 0


class NoiseSource(Source):
    """Gives the dataset's values without the disk."""

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        return NoiseReader()


def own_pieces(ranks: Ranks, shape: Shape, chunks: Shape | None = None) -> Iterator[Box]:
    """A contiguous share, so that few units lie between two ranks."""
    count = sum(1 for _ in pieces(whole(shape), PIECE_VALUES, chunks))
    start, stop = (count * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
    return islice(pieces(whole(shape), PIECE_VALUES, chunks), start, stop)


def generate(ranks: Ranks, path: Path, shape: Shape, dtype: DTypeLike, *, with_values: bool) -> None:
    """Make the file on all ranks, unless an earlier repeat has. Without values it takes no space."""
    layout = DatasetLayout(DEFAULT_NAME, shape, np.dtype(dtype), None, None)

    def create() -> tuple[SharedFile, int]:
        for abandoned in path.parent.glob(f"{path.stem}.*partial"):
            abandoned.unlink()
        unfinished = path.with_suffix(f".{secrets.token_hex(8)}.partial")
        needed, free = math.prod(shape) * layout.dtype.itemsize, shutil.disk_usage(path.parent).free
        if with_values and needed > free:
            raise OSError(
                f"the generated input takes {format_bytes(needed)}, but the disk of {path.parent} has "
                f"{format_bytes(free)} free."
            )
        with create_file(unfinished) as file:
            dataset = file.create_dataset(DEFAULT_NAME, shape, dtype)
            if with_values:
                dataset[(-1,) * len(shape)] = 0  # sets the space aside
            offset = data_offset(dataset, layout) if with_values else 0
        return SharedFile.sealed(unfinished), offset

    def values(offset: int) -> Iterator[Segment]:
        buffer = Buffer(dtype)
        for box in own_pieces(ranks, shape):
            fill(box, piece := buffer.shaped(shape_of(box)))
            yield offset + next(run_starts(box, shape)) * piece.itemsize, as_bytes(piece)

    if ranks.from_leader(path.exists):
        return
    file, offset = ranks.from_leader(create)
    if with_values:
        write_together(ranks, file, [values(offset)], header_units([offset], [layout.raw_bytes]))
    ranks.from_leader(lambda: file.publish(path))
