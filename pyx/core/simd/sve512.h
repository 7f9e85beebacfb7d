/* Arm SVE at 512 bits, for the A64FX: 32 registers. Wrong at any other vector length; probe.h checks it. */
#include <arm_sve.h>

#if __ARM_FEATURE_SVE_BITS != 512
#error "this header needs -msve-vector-bits=512"
#endif

#define VECTOR_BYTES 64
#define LINE_BYTES 256
/* 24 sums, where two FMA pipes of latency 9 need 18. */
#define PANEL_VECTORS 3
#define PANEL_FILTERS 8
#define vgather gather_by_lanes
#include "vectors.h"
#undef vgather

#define SVE(name, ...) BY_PRECISION(sv##name##_f32##__VA_ARGS__, sv##name##_f64##__VA_ARGS__)
#define ALL svptrue_b8()
#define FIRST_LANES(count) BY_PRECISION(svwhilelt_b32_s32, svwhilelt_b64_s32)(0, count)

PRIMITIVE vec vfma(vec a, vec b, vec c) { return SVE(mla, _x)(ALL, c, a, b); }
#ifndef __clang__
/* Left to itself, GCC reorders the terms of a register tile until it spills, and moves sums between registers. */
#define vfma_in_place vfma_in_place
PRIMITIVE vec vfma_in_place(vec a, vec b, vec c) {
    __asm__ volatile(BY_PRECISION("fmla %0.s, %1/m, %2.s, %3.s", "fmla %0.d, %1/m, %2.d, %3.d")
                     : "+w"(c) : "Upl"(ALL), "w"(a), "w"(b));
    return c;
}
#endif
PRIMITIVE vec vmax(vec a, vec b) { return SVE(sel)(SVE(cmpgt)(ALL, a, b), a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return SVE(sel)(SVE(cmplt)(ALL, a, b), a, b); }
PRIMITIVE int vany(vec a, vec bits) {
    return svptest_any(ALL, svcmpne_n_u32(ALL, SVE(reinterpret_u32)(vand(a, bits)), 0));
}

PRIMITIVE vec vgather(const real *base, const ptrdiff_t *offsets) {
    svint64_t low = svld1_s64(ALL, (const int64_t *)offsets);
#if REAL_BYTES == 8
    return svld1_gather_s64index_f64(ALL, base, low);
#else
    svint64_t high = svld1_s64(ALL, (const int64_t *)offsets + LANES / 2);
    return svuzp1_f32(svreinterpret_f32_u64(svld1uw_gather_s64index_u64(ALL, (const uint32_t *)base, low)),
                      svreinterpret_f32_u64(svld1uw_gather_s64index_u64(ALL, (const uint32_t *)base, high)));
#endif
}

#define LOAD_PIECE(i) SVE(ld1rq)(ALL, bases[i * PIECE] + offset)
PRIMITIVE vec vload_pieces(const real **bases, ptrdiff_t offset) {
    return SVE(sel)(FIRST_LANES(2 * PIECE), SVE(sel)(FIRST_LANES(PIECE), LOAD_PIECE(0), LOAD_PIECE(1)),
                    SVE(sel)(FIRST_LANES(3 * PIECE), LOAD_PIECE(2), LOAD_PIECE(3)));
}
PRIMITIVE void vstore_piece(real *to, vec v, int piece) {
    SVE(st1)(svbic_b_z(ALL, FIRST_LANES((piece + 1) * PIECE), FIRST_LANES(piece * PIECE)), to - piece * PIECE, v);
}

/* SVE's zips cross pieces; its transposing instructions do not. */
PRIMITIVE void transpose_halves(vec *a, vec *b) {
    svfloat64_t first = SVE(reinterpret_f64)(*a), second = SVE(reinterpret_f64)(*b);
    *a = SVE(reinterpret, _f64)(svtrn1_f64(first, second)), *b = SVE(reinterpret, _f64)(svtrn2_f64(first, second));
}
PRIMITIVE void vtranspose_pieces(vec *rows) {
#if REAL_BYTES == 4
    for (int i = 0; i < PIECE; i += 2) {
        vec even = svtrn1_f32(rows[i], rows[i + 1]), odd = svtrn2_f32(rows[i], rows[i + 1]);
        rows[i] = even, rows[i + 1] = odd;
    }
#endif
    for (int i = 0; i < PIECE / 2; i++) transpose_halves(&rows[i], &rows[i + PIECE / 2]);
}

/* A lane whose index is beyond the register reads zero. */
PRIMITIVE vec permute(const real *table, int entries, vec index, int half) {
    uvec place = (uvec)index % (uword)entries;
    vec low = SVE(tbl)(table_column(table, entries, 0, half), place);
    return entries <= LANES ? low : vor(low, SVE(tbl)(table_column(table, entries, LANES, half), place ^ LANES));
}
LOOKUP_BY(permute)
