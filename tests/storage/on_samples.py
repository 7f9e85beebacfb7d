"""Every TIFF, .npy file and Zarr array in a folder of samples must read as its own library reads it.

Run as `SAMPLES=FOLDER pytest tests/storage/on_samples.py`. All but real numbers must be refused.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from support.jobs import cli
from support.stores import assert_reads_as

FOLDER = Path(os.environ["SAMPLES"]).resolve()
READERS = {
    "*.tif*": lambda path: tifffile.imread(path, series=0),
    "*.npy": np.load,
    ".zarray": lambda path: zarr.open_array(path.parent, mode="r")[...],
    "zarr.json": lambda path: zarr.open_array(path.parent, mode="r")[...],
}
SAMPLES = [
    (pattern, path)
    for pattern in READERS
    for path in sorted(FOLDER.rglob(pattern))
    if path.is_file() and not (pattern == "zarr.json" and '"group"' in path.read_text())
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(("pattern", "path"), SAMPLES, ids=[str(path.relative_to(FOLDER)) for _, path in SAMPLES])
def test_a_sample(pattern, path):
    address = {"*.tif*": f"{path}:/0", "*.npy": path}.get(pattern, path.parent)
    try:
        expected = READERS[pattern](path)
    except Exception:
        expected = np.empty(0)
    if expected.size and expected.ndim and expected.dtype.kind in "biuf":
        assert_reads_as(address, expected, nodata=(), boxes=3)
    else:
        outcome = cli("run", address, "out.h5", "--kernel", "box:1")
        assert outcome.status and len(outcome.errors) == 1 and str(address).removesuffix(":/0") in outcome.err
