"""Asks the CPU what it runs. Built without ISA flags, so that it loads anywhere."""

cdef extern from "simd/probe.h":
    bint has_avx512()
    bint has_avx2()
    bint has_neon()


def supported_isas():
    """The fastest first."""
    found = {"avx512": has_avx512(), "avx2": has_avx2(), "neon": has_neon(), "portable": True}
    return [isa for isa, supported in found.items() if supported]
