# The vector primitives that each header in simd/ supplies.

cdef extern from "simd/simd.h" nogil:
    ctypedef double real  # float or double: Cython needs only the kind
    ctypedef long word  # the signed integer of the same size
    ctypedef struct vec:
        pass

    enum:
        REAL_BYTES
        LINE_BYTES  # of the caches
        LANES
        PIECE  # the lanes in 128 bits
        # The register tile: this many vectors of tiles times this many filters.
        PANEL_VECTORS
        PANEL_FILTERS
        HAS_STREAMS  # else vstream is vstore
        SHIFTS_COLUMNS  # an unaligned load costs more than a shuffle

    vec vsplat(real value)
    vec vconstant(real value)  # the same, but loaded once for the next few uses where registers are short
    vec vload(const real *source)
    vec vload_even(const real *source)  # every other value of two vectors
    void vstore(real *target, vec v)
    void vstream(real *target, vec v)  # to an aligned address, past the caches
    void finish_streams()  # before another thread reads them
    vec vopaque(vec v)  # v, which the compiler may neither load again nor copy by a library call
    real *opaque(const real *address)  # the same, so that the compiler derives no further pointers from it
    vec vgather(const real *base, const ptrdiff_t *offsets)

    vec vadd(vec a, vec b)
    vec vsub(vec a, vec b)
    vec vmul(vec a, vec b)
    vec vdiv(vec a, vec b)
    vec vfma(vec a, vec b, vec c)  # a * b + c
    vec vfnma(vec a, vec b, vec c)  # c - a * b
    vec vfma_in_place(vec a, vec b, vec c)  # for a register tile: b is a splat, and the result replaces c
    vec vfused(vec a, vec b, vec c)  # of finite values, without rounding a * b on any ISA
    vec vabs(vec a)
    vec vmax(vec a, vec b)  # b if either is NaN
    vec vmin(vec a, vec b)  # b if either is NaN

    # A mask is a vector whose lanes have all bits set or none.
    vec vless(vec a, vec b)
    vec vequal(vec a, vec b)
    vec vand(vec a, vec b)
    vec vor(vec a, vec b)
    vec vselect(vec mask, vec a, vec b)

    # These see each lane's bits as a word.
    vec vsplat_word(word value)
    vec vsub_words(vec a, vec b)
    vec vshift_words(vec a, int bits)  # to the right, filling with zeros
    vec vto_real(vec a)  # of words from 0 to 2²³
    bint vany(vec a, vec bits)  # whether any lane has any of these bits
    # Both halves of each lane's entry, from a constant table of pairs. The index wraps.
    void vlookup(const real *table, int entries, vec index, vec *first, vec *second)

    vec vload_pieces(const real **bases, ptrdiff_t offset)  # piece i from bases[i * PIECE] + offset
    void vstore_piece(real *target, vec v, int piece)
    void vtranspose_pieces(vec *rows)  # PIECE rows, each piece apart

    # Only with SHIFTS_COLUMNS.
    void vunzip(vec low, vec high, vec *phases)  # the even lanes of both, then the odd ones
    vec vshift_in(vec v, vec splat)  # each lane moves down by one

    void prefetch_near(const void *address)  # into L1
    void prefetch_far(const void *address)  # into L2
