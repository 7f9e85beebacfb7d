import hdf5plugin  # noqa: F401  (before netCDF4, which would point HDF5 at plugins for its own copy of the library)
import pytest


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Run the test in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
