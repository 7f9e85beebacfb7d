"""All that the driver and `verify` know of a file format. The defaults suit one plain array in one file."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from hpcwino.planning.boxes import Array, Box, Shape
from hpcwino.storage.address import Address
from hpcwino.storage.changes import Stamp, State, Watch
from hpcwino.storage.description import Description
from hpcwino.storage.layout import DatasetLayout, Origin, Origins
from hpcwino.storage.output import Output
from hpcwino.storage.shared_file import SharedFile
from hpcwino.storage.workers import ALONE, Workers

Nodata = tuple[int | float, ...] | None  # the values that mean "missing"; None for the file's own
Record = dict[str, Any]  # a job's provenance, as JSON values

AXIS_NAMES = {
    "x": ("x", "lon", "longitude"),
    "y": ("y", "lat", "latitude"),
    "z": ("z",),
    "c": ("c", "channel", "channels"),
}
LETTERS = {name: letter for letter, names in AXIS_NAMES.items() for name in names}


class Labels(NamedTuple):
    letters: str = ""  # x, y, z or c for each axis that is named as one, else n
    are_tags: bool = False  # `axistags` give every axis its role; the name of a dimension only suggests one

    @classmethod
    def of(cls, names: Sequence[str], are_tags: bool = False) -> Self:
        letters = "".join(LETTERS.get(name.lower(), "n") for name in names)
        return cls("" if any(letters.count(letter) > 1 for letter in AXIS_NAMES) else letters, are_tags)


class Reader(abc.ABC):
    """One rank's access to a source's values."""

    def __init__(self, watched: Iterable[State] = ()) -> None:
        self._watch = Watch()
        for state in watched:
            self._watch.add(state)

    @abc.abstractmethod
    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        """Fill `out`, of floats with any strides. Missing values become NaN; returns how many lie in `counted`."""

    def expect(self, box: Box) -> None:  # noqa: B027
        """Let the system read a box ahead, with no thread of ours."""

    def check_unchanged(self) -> None:
        """Raise SourceChanged unless all that was read so far came from untouched files. Any thread may ask."""
        self._watch.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027
        """Close its files."""


@dataclass(frozen=True)
class Source(abc.ABC):
    """What rank 0 learns about an input, and sends to the others."""

    address: Address  # as the user gave it, with the name filled in
    shape: Shape
    dtype: np.dtype[Any]
    files: tuple[Stamp, ...] = ()  # all that the values come from
    states: tuple[State, ...] = ()  # of its files, before they were looked at
    labels: Labels = field(default_factory=Labels)
    nodata: Nodata = None
    doubt: str | None = None  # why a job must not take its values as they are read
    written_shape: Shape | None = None  # where the format pads what the file holds
    is_packed: bool = False  # whether its values need float64 to be exact, whatever the stored type
    # The rest is for estimates of time and memory.
    chunk_bytes: int = 0  # of the largest chunk that must be decoded
    datasets: int = 1  # that hold its values
    rereads_chunks: bool = False  # whether one box may meet a chunk many times

    @abc.abstractmethod
    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        """`cache_bytes` are for decoded chunks."""

    @property
    def chunks(self) -> Shape | None:
        return None

    @property
    def is_compressed(self) -> bool:
        return self.chunk_bytes > 0

    def reading_bytes(self, values: int) -> int:
        """The memory that reading a box of so many values takes, beyond its target and the cache."""
        return values * self.dtype.itemsize

    def description(self) -> tuple[str, Description] | None:
        """For a format other than HDF5: the array's path among the variables that describe it."""
        return None

    def datasets_near(self, box: Box) -> int:
        """About how many must be opened for a box."""
        return self.datasets

    def check_unchanged(self) -> None:
        """On the node that described it, since another may see other inodes."""
        Watch(self.states).check()


class SourceMetadata(NamedTuple):
    """What a result may take over from its source."""

    source: Source
    origins: Origins  # per axis of the result; None for new channels
    keeps_units: bool
    copies: tuple[str, ...]
    dropped: tuple[Origin, ...] = ()  # the axes of which a slice took one index


class Checksums(NamedTuple):
    """Of one dataset of a result."""

    dataset: str
    block: Shape
    table: Array  # the CRC-32 of each block's values, on the grid of the blocks


class Target(Protocol):
    """Writes results in one format, and reads what they record. Only rank 0 calls it."""

    is_folder: bool
    max_chunk_bytes: int

    def check_names(self, source: Source, name: str, copies: Sequence[str]) -> tuple[list[Stamp], int]:
        """Refuse names that collide or are missing. Returns the files behind the copies, and their bytes."""

    def check_type(self, source: Source, path: Path, dtype: np.dtype[Any]) -> None: ...

    def needs_chunks(self, source: Source, origins: Origins) -> bool: ...

    def create(
        self,
        path: Path,
        layouts: Sequence[DatasetLayout],
        metadata: Sequence[SourceMetadata],
        record: Record,
        weights: Mapping[str, Array],
    ) -> None:
        """Write all of a result except its values and their checksums. Each dataset has its own metadata."""

    def open(self, file: SharedFile, layouts: Sequence[DatasetLayout]) -> Output: ...

    def read_record(self, path: Path) -> Record | None:
        """The record of the job that made a file, or None if it is not a result."""

    def read_weights(self, path: Path) -> dict[str, Array]: ...

    def read_checksums(self, path: Path) -> list[Checksums]:
        """Format 1 has none."""

    def added_since(self, path: Path, record: Record) -> list[str]:
        """What others have put into a result's file."""
