# The A64FX's sector cache, which keeps other data from evicting the blocks of one (Q, P) pair.

cdef extern from "simd/sectors.h" nogil:
    bint HAS_SECTOR_PRAGMAS
    void begin_sectors(const real *filters, const real *tiles, real *sums)
    void end_sectors()
    # A tagged address must stay in the kernels: system calls and `free` refuse it.
    real *in_sector(const real *address, int sector)

cdef bint uses_pragmas = HAS_SECTOR_PRAGMAS
# The pragmas put all that they name in sector 1. Tags say so too, since the loads are in other functions.
cdef int filter_sector = uses_pragmas, tile_sector = uses_pragmas, sum_sector = uses_pragmas

has_sector_pragmas = HAS_SECTOR_PRAGMAS


def set_sector_mode(str mode):
    """engine.sectors checks that the machine can give the mode, and sizes the sectors.

    L2 heeds only a tag's lowest bit. So I' and O' share a sector there, and f' and the arrays pass through the other.
    """
    global uses_pragmas, filter_sector, tile_sector, sum_sector
    uses_pragmas = mode == "pragma"
    filter_sector, tile_sector, sum_sector = {"off": (0, 0, 0), "pragma": (1, 1, 1), "tags": (2, 1, 3)}[mode]


def sector_tags():
    """The top bytes of the addresses through which f', I' and O' are read."""
    cdef real value
    return tuple([<size_t> in_sector(&value, sector) >> 56 for sector in (filter_sector, tile_sector, sum_sector)])
