"""Sources as the reader gives them, and virtual datasets to try it on."""

import contextlib
import os
import resource

import h5py
import numpy as np

from hpcwino.planning.boxes import whole
from hpcwino.storage.address import parse_address
from hpcwino.storage.formats import describe_source

ENDLESS = h5py.h5s.UNLIMITED
IDENTITY = ("out.h5", "--kernel", "box:1")


def values_of(address, nodata=None):
    """All values, and how many of them were masked."""
    source = describe_source(parse_address(address), nodata)
    assert source.doubt is None
    values = np.full(source.shape, -12345.0)
    with source.open() as reader:
        return values, reader.read(whole(source.shape), values, whole(source.shape))


def write_virtual(path, shape, mappings, dtype="f4", attrs=(), **options):
    """Each mapping is an index and a source, which may be given as (file, shape) for the dataset x."""
    layout = h5py.VirtualLayout(shape, dtype)
    for index, source in mappings:
        layout[index] = h5py.VirtualSource(source[0], "x", source[1]) if isinstance(source, tuple) else source
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("x", layout, **options).attrs.update(attrs)


def hyperslabs(shape, *slabs):
    """A space with the union of some (start, count, stride, block). All its axes may grow."""
    space = h5py.h5s.create_simple(shape, (ENDLESS,) * len(shape))
    for number, slab in enumerate(slabs):
        space.select_hyperslab(*slab, op=h5py.h5s.SELECT_OR if number else h5py.h5s.SELECT_SET)
    return space


def write_mapped(path, shape, mappings, fill=None):
    """Each mapping is a space, a file's name, and a space in its dataset x."""
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if fill is not None:
        plist.set_fill_value(np.array(fill, "f4"))
    for target, name, source in mappings:
        plist.set_virtual(target, name.encode(), b"x", source)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_FLOAT, hyperslabs(shape), plist)


@contextlib.contextmanager
def few_descriptors(spare=60):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + spare, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
