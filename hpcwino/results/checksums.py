"""Reads all of a result, and compares each block with the checksum that it had when it was computed."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import PurePosixPath
from typing import NamedTuple

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.resources import survey
from hpcwino.driver.reporting.progress import Progress
from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Box, pieces, shape_of
from hpcwino.planning.grid import Grid
from hpcwino.storage.address import Address
from hpcwino.storage.caches import forget
from hpcwino.storage.changes import SourceChanged
from hpcwino.storage.codecs import as_bytes, crc32
from hpcwino.storage.formats import describe_source, target_for
from hpcwino.storage.protocols import Checksums, Source
from hpcwino.storage.workers import Workers

PIECE_VALUES = 2**20  # stays in cache between reading and summing


class Damage(NamedTuple):
    dataset: str
    box: Box
    error: str | None = None  # if it cannot even be read


class Findings(NamedTuple):
    blocks: int
    damaged: list[Damage]  # on rank 0
    has_unreadable: bool


def check_blocks(ranks: Ranks, result: Address) -> Findings:
    """A collective. Each rank reads blocks that follow each other, from the disk and not from its node's cache."""
    datasets, neighbours = ranks.from_leader(lambda: _datasets(result)), ranks.on_this_node(ranks.rank)
    ranks.everywhere(lambda: forget(result.file) if ranks.rank == neighbours[0] else None)
    resources = survey(ranks, None, None)
    sizes = [checksums.table.size for _, checksums in datasets]
    shares = [range(size * ranks.rank // ranks.size, size * (ranks.rank + 1) // ranks.size) for size in sizes]

    def check() -> list[Damage]:
        with (
            closing(Workers(resources.threads, resources.memory // 2)) as workers,
            closing(Progress("checking", sum(map(len, shares)), shown=ranks.rank == 0)) as progress,
        ):
            each = zip(datasets, shares, strict=True)
            return [found for dataset, share in each for found in _damaged(*dataset, share, workers, progress)]

    damaged = [damage for own in ranks.exchange({0: ranks.everywhere(check)}) for damage in own]
    return Findings(sum(sizes), damaged, ranks.from_leader(lambda: any(damage.error for damage in damaged)))


def _datasets(result: Address) -> list[tuple[Source, Checksums]]:
    """Those at or below the address, as stored, whatever their attributes would mask."""
    result.file.stat()
    if not (target := target_for(result.file)).read_record(result.file):
        return []
    return [
        (describe_source(Address(result.file, checksums.dataset), nodata=()), checksums)
        for checksums in target.read_checksums(result.file)
        if PurePosixPath(checksums.dataset).is_relative_to(result.name or "/")
    ]


def _damaged(
    stored: Source, checksums: Checksums, share: range, workers: Workers, progress: Progress
) -> Iterator[Damage]:
    grid, buffer = Grid(stored.shape, checksums.block), Buffer(stored.dtype.newbyteorder("="))
    if grid.counts != checksums.table.shape:
        raise ValueError(f"the checksums of {stored.address} are for another shape than its {stored.shape}.")
    with stored.open(0, workers) as reader:
        for block in share:
            box, found = grid.box(block), 0
            try:
                for piece in [box] if stored.chunks else pieces(box, PIECE_VALUES):
                    reader.read(piece, values := buffer.shaped(shape_of(piece)))
                    found = crc32(as_bytes(values), found)
            except SourceChanged:
                raise OSError(f"{stored.address.file} changed while it was checked.") from None
            except OSError as error:
                yield Damage(checksums.dataset, box, str(error))
            else:
                if found != checksums.table.flat[block]:
                    yield Damage(checksums.dataset, box)
            progress.advance()
