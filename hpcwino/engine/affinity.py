"""The cores of this process, even after an OpenMP library has bound its thread to one of them.

GNU's library does that as it loads, and PyTorch, scikit-learn and some BLAS each bring a copy.
"""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
OPENMP_LIBRARY = re.compile(rb"(/.*/lib(?:g|i|fj)?omp[^/\n]*)$", re.MULTILINE)


def process_cores() -> frozenset[int]:
    if not hasattr(os, "sched_getaffinity"):
        return frozenset(range(os.cpu_count() or 1))
    own, places = frozenset(os.sched_getaffinity(0)), list(_openmp_places())
    return own.union(*places) if own in places else own


@contextlib.contextmanager
def unbound() -> Iterator[None]:
    """For loading OpenMP, which would keep all its threads on the one core that another copy has left it."""
    cores = process_cores()
    if not hasattr(os, "sched_getaffinity") or (bound := os.sched_getaffinity(0)) == cores:
        yield
        return
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, bound)


def _openmp_places() -> Iterator[frozenset[int]]:
    """Each loaded library has divided the cores that it found into places."""
    if not any(name in os.environ for name in BINDING_VARIABLES):
        return
    with open("/proc/self/maps", "rb") as maps:
        paths = set(OPENMP_LIBRARY.findall(maps.read()))
    for path in paths:
        with contextlib.suppress(OSError, AttributeError):  # another library of a like name
            library = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
            for place in range(library.omp_get_num_places()):
                cores = (ctypes.c_int * library.omp_get_place_num_procs(place))()
                library.omp_get_place_proc_ids(place, cores)
                yield frozenset(cores)
