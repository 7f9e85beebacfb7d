"""The engine's logarithm with another lookup. VARIANT 0: two tables in memory; 1: one combined table."""

include "shared.pxi"
include "core/simd.pxi"

cdef extern from "simd/entries.h":
    """
    static real separate_tables[2][16];

    PRIMITIVE void load_twice(const real *table, int entries, vec index, vec *first, vec *second) {
        uword places[LANES];
        uvec wrapped = (uvec)index % (uword)entries;
        vec a = {0}, b = {0};
        memcpy(places, &wrapped, sizeof places);
        __asm__("" : "+m"(places));
        for (int lane = 0; lane < LANES; lane++) {
            a[lane] = separate_tables[0][places[lane]];
            b[lane] = separate_tables[1][places[lane]];
        }
        *first = a, *second = b;
    }

    #ifdef vlookup
    #define BUILT_IN_REGISTERS 0
    #undef vlookup
    #else
    #define BUILT_IN_REGISTERS 1
    #endif
    #define vlookup (VARIANT ? load_entries : load_twice)
    """
    real separate_tables[2][16]
    bint BUILT_IN_REGISTERS

include "core/arrays.pxi"
include "elementwise/log.pxi"

engine_uses_registers = BUILT_IN_REGISTERS
cdef int entry, half
for entry in range(LOG_ENTRIES):
    for half in range(2):
        separate_tables[half][entry] = log_table[entry][half]
