"""Names the format of a file that hpcwino does not read."""

from pathlib import Path
from typing import NamedTuple

HEAD_BYTES = 512
URL_SCHEMES = ("s3", "gs", "az", "http", "https")
REMEDY = "hpcwino reads HDF5, NetCDF-4, Zarr, TIFF and .npy."


class Foreign(NamedTuple):
    name: str
    signature: bytes | None = None
    offset: int = 0
    suffixes: tuple[str, ...] = ()  # where there is no signature to go by
    remedy: str = REMEDY


FOREIGN = [
    Foreign("NetCDF-3, which is not HDF5", b"CDF", remedy="Convert it with `nccopy -k nc4`."),
    Foreign("HDF4, which is not HDF5", b"\x0e\x03\x13\x01", remedy="Convert it with `h4toh5`."),
    Foreign("a MATLAB file from before version 7.3", b"MATLAB 5.0", remedy="Save it with -v7.3."),
    Foreign("a Git LFS pointer", b"version https://git-lfs", remedy="Fetch the file with `git lfs pull`."),
    Foreign("a NumPy .npz archive", suffixes=(".npz",), remedy="Unzip it, and name one of its .npy files."),
    Foreign("a ZIP archive", b"PK\x03\x04", remedy="Unzip it."),
    Foreign("FITS", b"SIMPLE  =", suffixes=(".fits.gz",)),
    Foreign("GRIB", b"GRIB"),
    Foreign("NIfTI", b"n+1\0", 344, (".nii", ".nii.gz")),
    Foreign("MRC", b"MAP ", 208, (".mrc", ".mrcs", ".mrc.gz", ".map.gz")),
    Foreign("DICOM", b"DICM", 128, (".dcm",)),
    Foreign("NRRD", b"NRRD"),
    Foreign("Zeiss CZI", b"ZISRAWFILE"),
    Foreign("Nikon ND2", b"\xda\xce\xbe\x0a"),
    Foreign("Leica LIF", suffixes=(".lif",)),
    Foreign("Gatan DigitalMicrograph", suffixes=(".dm3", ".dm4")),
    Foreign("CBF", b"###CBF"),
    Foreign("SEG-Y", suffixes=(".sgy", ".segy")),
    Foreign("N5", suffixes=(".n5",)),
    Foreign("PNG", b"\x89PNG"),
    Foreign("JPEG", b"\xff\xd8\xff"),
    Foreign("JPEG 2000", b"jP  ", 4),
    Foreign("GIF", b"GIF8"),
    Foreign("Parquet", b"PAR1"),
    Foreign("CSV", suffixes=(".csv",)),
    Foreign("compressed with gzip", b"\x1f\x8b", remedy="Unpack it with `gunzip`."),
    Foreign("a tar archive", b"ustar", 257, remedy="Unpack it."),
]


def refusal(path: Path, head: bytes) -> str:
    for name, signature, offset, suffixes, remedy in FOREIGN:
        if (signature and head.startswith(signature, offset)) or path.name.lower().endswith(suffixes):
            return f"{path} is {name}. {remedy}"
    if path.is_dir():
        return f"{path} is a directory, but not a Zarr store. For a series, quote a pattern such as '{path}/*.tif'."
    return f"{path} is not an HDF5 file, nor of another known format{'' if head else ': it is empty'}. {REMEDY}"
