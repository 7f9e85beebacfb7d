"""Fast, accurate convolution of arrays and of big HDF5 datasets."""

from hpcwino.version import VERSION as __version__

__all__ = ["__version__"]
