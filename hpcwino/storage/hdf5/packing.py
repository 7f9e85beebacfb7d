"""What an HDF5 dataset says of its packed and missing values, also by the habits of NetCDF and NeXus."""

import h5py

from hpcwino.storage.hdf5.netcdf import default_fill
from hpcwino.storage.packing import SCALING, Declarations, Packing, declared_by, packing_from

ATTRIBUTES = (*SCALING, "_FillValue", "missing_value", "_Unsigned")
DETECTOR_GAP = 2**32 - 1


def packing_of(dataset: h5py.Dataset) -> Packing:
    return packing_from(declarations_of([dataset]), dataset.dtype, None)


def declarations_of(way: list[h5py.HLObject]) -> Declarations:
    """All that a dataset says about its values, and the objects on the way to it."""
    dataset = way[-1]
    found = declared_by(dataset.attrs, f"{dataset.file.filename}:{dataset.name}")
    found["default_fill"] = [] if (fill := default_fill(dataset)) is None else [fill]
    found["gap"] = [DETECTOR_GAP] if _is_nexus(way) else []
    return {name: values for name, values in found.items() if values}


def _is_nexus(way: list[h5py.HLObject]) -> bool:
    file = way[0].file
    entry = [file["entry"]] if isinstance(file.get("entry", getlink=True), h5py.HardLink) else []
    is_marked = "NeXus_version" in file.attrs or any("NX_class" in node.attrs for node in (*way, *entry))
    return is_marked or file.filename.lower().endswith(".nxs")
