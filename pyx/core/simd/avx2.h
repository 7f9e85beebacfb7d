/* AVX2 with FMA: 16 registers of 256 bits. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define PANEL_VECTORS 3
#define PANEL_FILTERS 4
#define vload_even even_by_lanes
#include "vectors.h"
#undef vload_even

#define AVX(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)

PRIMITIVE vec vfma(vec a, vec b, vec c) { return AVX(fmadd)(a, b, c); }
#define vfnma AVX(fnmadd)
#define vconstant vconstant
PRIMITIVE vec vconstant(real value) { vec v = vsplat(value); __asm__ volatile("" : "+x"(v)); return v; }
PRIMITIVE vec vmax(vec a, vec b) { return AVX(max)(a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return AVX(min)(a, b); }
PRIMITIVE void vtranspose_pieces(vec *rows) { TRANSPOSE_BY_ZIPS(rows, AVX(unpacklo), AVX(unpackhi)) }
PRIMITIVE vec vload_even(const real *from) {
    vec mixed = BY_PRECISION(_mm256_shuffle_ps(vload(from), vload(from + LANES), 0x88),
                             _mm256_unpacklo_pd(vload(from), vload(from + LANES)));
    return (vec)_mm256_permute4x64_pd((__m256d)mixed, 0xd8);
}
PRIMITIVE vec vload_pieces(const real **bases, ptrdiff_t offset) {
    __m256 low = _mm256_castps128_ps256(_mm_loadu_ps((const float *)(bases[0] + offset)));
    return (vec)_mm256_insertf128_ps(low, _mm_loadu_ps((const float *)(bases[PIECE] + offset)), 1);
}
PRIMITIVE void vstore_piece(real *to, vec v, int piece) {
    _mm_storeu_ps((float *)to, piece ? _mm256_extractf128_ps((__m256)v, 1) : _mm256_castps256_ps128((__m256)v));
}
PRIMITIVE int vany(vec a, vec bits) { return !_mm256_testz_si256((__m256i)a, (__m256i)bits); }

#if REAL_BYTES == 4
PRIMITIVE vec permute(const real *table, int entries, vec index, int half) {
    return _mm256_permutevar8x32_ps(table_column(table, entries, 0, half), (__m256i)index);
}
LOOKUP_BY(permute)
#else
#include "entries.h"
#define vlookup load_entries
#endif
