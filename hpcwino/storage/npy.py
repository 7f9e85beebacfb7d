"""NumPy's .npy as a Source."""

import math
import tokenize
from dataclasses import dataclass

from numpy.lib import format as npy

from hpcwino.storage.address import Address
from hpcwino.storage.arrays import FileArray, RawReader
from hpcwino.storage.changes import Stamp, State
from hpcwino.storage.files import truncated
from hpcwino.storage.hdf5.lookup import check_numbers
from hpcwino.storage.packing import packing_for
from hpcwino.storage.protocols import Nodata, Reader, Source
from hpcwino.storage.workers import ALONE, Workers


@dataclass(frozen=True, kw_only=True)
class NpySource(FileArray):
    offset: int
    is_fortran: bool

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        return RawReader(self, self.offset, self.is_fortran)


def describe(address: Address, nodata: Nodata = None) -> Source:
    if address.name:
        raise ValueError(f"{address.file} holds one array, which has no name. Leave out :{address.name}.")
    state = State.of(str(address.file))
    with open(address.file, "rb") as stream:
        try:
            is_first = npy.read_magic(stream) == (1, 0)
            shape, is_fortran, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
        except (ValueError, EOFError, tokenize.TokenError):
            raise ValueError(f"{address.file} is not a whole .npy file of numbers.") from None
        offset = stream.tell()
    check_numbers(dtype, shape, str(address))
    if min(shape) < 0 or state.size < offset + math.prod(shape) * dtype.itemsize:
        raise truncated(address.file)
    return NpySource(
        address,
        shape,
        dtype,
        files=(Stamp.of(address.file),),
        states=(state,),
        nodata=nodata,
        packing=packing_for({}, dtype, nodata, str(address)),
        # Blocks are planned for C order, so they are told which values follow each other.
        chunk_shape=(shape[0], *[1] * (len(shape) - 1)) if is_fortran else None,
        offset=offset,
        is_fortran=is_fortran,
    )
