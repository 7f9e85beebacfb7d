# The sector cache: keeps the blocks of one (Q, P) pair from being evicted.

cdef extern from * nogil:
    """
    #define begin_sectors(...)
    #define end_sectors()
    """
    void begin_sectors(const real *filters, const real *tiles, real *sums)
    void end_sectors()
