"""Fast, accurate convolution of arrays and of big HDF5 datasets."""

from hpcwino.operations.logs import log, log1p, log2, log10
from hpcwino.version import VERSION as __version__

__all__ = ["__version__", "log", "log1p", "log2", "log10"]
