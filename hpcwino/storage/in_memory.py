"""An array in memory as a Source."""

from dataclasses import dataclass
from pathlib import Path

from hpcwino.planning.boxes import Array, Box, slices
from hpcwino.storage.address import Address
from hpcwino.storage.boxes import copy_values
from hpcwino.storage.protocols import Reader, Source
from hpcwino.storage.workers import ALONE, Workers


@dataclass(frozen=True, kw_only=True)
class ArraySource(Source):
    array: Array

    @classmethod
    def of(cls, name: str, array: Array) -> "ArraySource":
        return cls(Address(Path(name), None), array.shape, array.dtype, array=array)

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        return ArrayReader(self.array)

    def reading_bytes(self, values: int) -> int:
        return self.array.nbytes


class ArrayReader(Reader):
    def __init__(self, array: Array) -> None:
        super().__init__()
        self._array = array

    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        copy_values(out, self._array[slices(box)])
        return 0
