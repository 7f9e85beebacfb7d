"""Fast, accurate convolution of arrays and of big HDF5 datasets."""

from hpcwino.driver.entry import run
from hpcwino.driver.errors import RunFailed, Stopped
from hpcwino.operations.accumulate import accumulate
from hpcwino.operations.conv import Conv
from hpcwino.operations.formula import Formula
from hpcwino.operations.function import Function
from hpcwino.operations.kernel import Kernel, KernelBank
from hpcwino.operations.logs import log, log1p, log2, log10
from hpcwino.operations.network import Network
from hpcwino.version import VERSION as __version__

__all__ = [
    "Conv",
    "Formula",
    "Function",
    "Kernel",
    "KernelBank",
    "Network",
    "RunFailed",
    "Stopped",
    "__version__",
    "accumulate",
    "log",
    "log1p",
    "log2",
    "log10",
    "run",
]
