/* Arm NEON: 32 registers of 128 bits. */
#include <arm_neon.h>

#define PANEL_VECTORS 3
#define PANEL_FILTERS 8
#include "one_piece.h"

#define NEON(name) BY_PRECISION(name##_f32, name##_f64)

PRIMITIVE vec vfma(vec a, vec b, vec c) { return NEON(vfmaq)(c, a, b); }
#ifndef __clang__
/* Left to itself, GCC reorders the terms of a register tile until it spills. */
#define vfma_in_place vfma_in_place
PRIMITIVE vec vfma_in_place(vec a, vec b, vec c) {
    __asm__ volatile(BY_PRECISION("fmla %0.4s, %1.4s, %2.s[0]", "fmla %0.2d, %1.2d, %2.d[0]") : "+w"(c) : "w"(a), "w"(b[0]));
    return c;
}
#endif
PRIMITIVE void vtranspose_pieces(vec *rows) { TRANSPOSE_BY_ZIPS(rows, NEON(vzip1q), NEON(vzip2q)) }
PRIMITIVE int vany(vec a, vec bits) { return vmaxvq_u32((uint32x4_t)vand(a, bits)) != 0; }

#if REAL_BYTES == 4
PRIMITIVE vec permute(const real *table, int entries, vec index, int half) {
    uint8x16x2_t columns = {{(uint8x16_t)table_column(table, entries, 0, half),
                             (uint8x16_t)table_column(table, entries, LANES, half)}};
    uvec bytes = (uvec)index % (uword)entries * 0x04040404 + 0x03020100;
    return (vec)vqtbl2q_u8(columns, (uint8x16_t)bytes);
}
LOOKUP_BY(permute)
#else
#include "entries.h"
#define vlookup load_entries
#endif
