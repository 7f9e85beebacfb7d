"""Metadata is carried from one HDF5 file to another. This gives a source that form."""

import contextlib
from collections.abc import Iterator

import h5py

from hpcwino.storage.hdf5.files import open_file
from hpcwino.storage.hdf5.lookup import find_dataset
from hpcwino.storage.hdf5.source import Hdf5Source
from hpcwino.storage.protocols import Source


@contextlib.contextmanager
def opened(source: Source) -> Iterator[tuple[h5py.File, h5py.Dataset]]:
    """A source's file and dataset. For one without metadata, both are None."""
    if isinstance(source, Hdf5Source):
        with open_file(source.address.file) as file:
            yield file, find_dataset(file, str(source.address.name))
    else:
        yield None, None
