"""Asks the CPU what it runs. Built without ISA flags, so that it loads anywhere."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport getenv


cdef extern from "simd/probe.h":
    bint has_avx512()
    bint has_avx2()
    bint has_sve512()
    bint has_neon()
    bint has_a64fx_cores()

cdef extern from "simd/sector_registers.h":
    bint try_sector_register(int level, uint64_t value, uint64_t *before, uint64_t *after)


def supported_isas():
    """The fastest first."""
    found = {"avx512": has_avx512(), "avx2": has_avx2(), "sve512": has_sve512(), "neon": has_neon()}
    return [isa for isa, supported in found.items() if supported] + ["portable"]


def setting(bytes name):
    """For those that every call reads: os.environ would take longer than the logarithms of a thousand values."""
    cdef const char *value = getenv(name)
    return value.decode("utf-8", "replace") if value != NULL else ""


def is_a64fx():
    return has_a64fx_cores()


def swap_sector_register(int level, uint64_t value):
    """Writes this core's size register for L1 or L2. Returns what it held before, and what it holds now."""
    cdef uint64_t before = 0, after = 0
    if not (has_a64fx_cores() and try_sector_register(level, value, &before, &after)):
        raise PermissionError("the operating system has not opened the sector registers to programs")
    return before, after
