"""Several Sources of any format as one, along a first axis."""

import bisect
import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpcwino.planning.boxes import Array, Box, Shape, overlap, slices, whole
from hpcwino.storage.address import Address
from hpcwino.storage.boxes import copy_values
from hpcwino.storage.changes import SourceChanged
from hpcwino.storage.protocols import Reader, Source
from hpcwino.storage.workers import ALONE, Workers

OPEN_MEMBERS = 4
ACROSS_FILES = -1  # among the axes of its members, the one along which they are stacked


@dataclass(frozen=True, kw_only=True)
class Series(Source):
    members: tuple[Source, ...]
    is_stacked: bool  # along a new axis; else they are joined along their first
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, address: Address, members: Sequence[Source], is_stacked: bool, warnings: Sequence[str]) -> "Series":
        first, shared = members[0], slice(0 if is_stacked else 1, None)
        for member in members[1:]:
            if len(first.files) > 1 and member.files == first.files:
                raise ValueError(f"{first.address} and {member.address} are parts of one image. Name only the first.")
            if len(member.shape) != len(first.shape) or member.shape[shared] != first.shape[shared]:
                raise ValueError(
                    f"{member.address} does not fit the series {address}: it has the shape {member.shape}, "
                    f"but {first.address} has {first.shape}."
                )
            if member.labels.letters and first.labels.letters and member.labels.letters != first.labels.letters:
                raise ValueError(
                    f"{member.address} does not fit the series {address}: it names its axes otherwise than "
                    f"{first.address}."
                )
        length = len(members) if is_stacked else sum(member.shape[0] for member in members)
        return cls(
            address,
            (length, *first.shape[shared]),
            np.result_type(*{member.dtype for member in members}),
            files=tuple(dict.fromkeys(stamp for member in members for stamp in member.files)),
            states=tuple(state for member in members for state in member.states),
            labels=first.labels._replace(letters=first.labels.letters and "n" * is_stacked + first.labels.letters),
            nodata=first.nodata,
            doubt=next(filter(None, (member.doubt for member in members)), None),
            is_packed=any(member.is_packed for member in members),
            chunk_bytes=max(member.chunk_bytes for member in members),
            datasets=sum(member.datasets for member in members),
            rereads_chunks=any(member.rereads_chunks for member in members),
            members=tuple(members),
            is_stacked=is_stacked,
            warnings=tuple(warnings),
        )

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        return SeriesReader(self, cache_bytes, workers)

    @cached_property
    def _costliest(self) -> Source:
        return max(self.members, key=lambda member: member.reading_bytes(2**20))

    @cached_property
    def chunks(self) -> Shape | None:
        chunks = max(self.members, key=lambda member: member.chunk_bytes).chunks
        return chunks and (1,) * self.is_stacked + chunks

    def reading_bytes(self, values: int) -> int:
        return self._costliest.reading_bytes(values) * min(OPEN_MEMBERS, len(self.members))

    def datasets_near(self, box: Box) -> int:
        return sum(1 for _ in self.parts(box[0]))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(1 if self.is_stacked else member.shape[0] for member in self.members)]

    def parts(self, span: range) -> Iterator[tuple[int, range]]:
        """Each member that some indices of the first axis meet, with all of its own."""
        starts = self._starts
        for number in range(bisect.bisect(starts, span.start) - 1, bisect.bisect_left(starts, span.stop)):
            yield number, range(starts[number], starts[number + 1])


class SeriesReader(Reader):
    def __init__(self, series: Series, cache_bytes: int, workers: Workers) -> None:
        super().__init__()
        self._series, self._workers = series, workers
        # Where the cache is small, one member needs all of it.
        whole_member = (
            max(math.prod(each.shape) for each in series.members) * series.dtype.itemsize * series.is_compressed
        )
        self._most_open = min(max(cache_bytes // whole_member, 1), OPEN_MEMBERS) if whole_member else OPEN_MEMBERS
        self._open: dict[int, Reader] = {}  # the one used last comes last
        # A closed member forgets its chunks, so a cache for more members than may be open holds them whole.
        room = cache_bytes // whole_member if whole_member and not series.is_packed else 0
        self._most_decoded = room if room > OPEN_MEMBERS else 0
        self._cache_bytes = whole_member if self._most_decoded else cache_bytes // self._most_open
        self._decoded: dict[int, Array | None] = {}  # in the same order; None for those with missing values
        self._changed: SourceChanged | None = None
        self._lock = threading.RLock()

    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        series, missing = self._series, 0
        parts = dict(series.parts(box[0]))
        if (
            keeps_whole := len(parts) <= self._most_decoded
            and series.is_stacked
            and np.can_cast(series.dtype, out.dtype)
        ):
            self._decode(list(parts), out.dtype)
        for number, held in parts.items():
            part, inner = overlap(box[0], held), self._in_member(box, held)
            target = out[part.start - box[0].start : part.stop - box[0].start]
            target = target[0] if series.is_stacked else target
            if keeps_whole and (values := self._decoded[number]) is not None:
                copy_values(target, values[slices(inner)])
            else:
                own = self._in_member(counted, held) if counted and overlap(counted[0], held) else None
                missing += self._reader(number).read(inner, target, own)
        return missing

    def _decode(self, numbers: list[int], dtype: np.dtype[Any]) -> None:
        def decode(number: int) -> Array | None:
            with (member := self._series.members[number]).open(0, self._workers) as reader:
                missing = reader.read(box := whole(member.shape), values := np.empty(member.shape, dtype), box)
                with self._lock:
                    self._check([reader])
            return None if missing else values.astype(self._series.dtype, copy=False)

        self._decoded |= {number: self._decoded.pop(number) for number in numbers if number in self._decoded}
        lacking = [number for number in numbers if number not in self._decoded]
        while len(self._decoded) + len(lacking) > self._most_decoded:
            del self._decoded[next(iter(self._decoded))]
        values = math.prod(self._series.members[numbers[0]].shape)
        for start in range(0, len(lacking), OPEN_MEMBERS):
            some = lacking[start : start + OPEN_MEMBERS]
            self._decoded.update(zip(some, self._workers.map(decode, some, 2 * values * dtype.itemsize), strict=True))

    def _in_member(self, box: Box, held: range) -> Box:
        part = overlap(box[0], held)
        return (
            box[1:] if self._series.is_stacked else (range(part.start - held.start, part.stop - held.start), *box[1:])
        )

    def _reader(self, number: int) -> Reader:
        with self._lock:
            reader = self._open.pop(number, None)
            while len(self._open) >= self._most_open:
                with self._open.pop(next(iter(self._open))) as oldest:
                    self._check([oldest])
            self._open[number] = reader or self._series.members[number].open(self._cache_bytes, self._workers)
            return self._open[number]

    def _check(self, readers: Sequence[Reader]) -> None:
        """Once a file has changed, every check fails."""
        try:
            for reader in readers:
                reader.check_unchanged()
        except SourceChanged as error:
            self._changed = error
        if self._changed:
            raise self._changed

    def check_unchanged(self) -> None:
        with self._lock:
            self._check(list(self._open.values()))

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].__exit__(*exception)
