/* AVX-512 F, DQ and VL: 32 registers of 512 bits. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define PANEL_VECTORS 3
#define PANEL_FILTERS 8
#include "vectors.h"

#define AVX(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#define LOAD_PIECE(i) _mm_loadu_ps((const float *)(bases[i * PIECE] + offset))
#define PIECE_OF(i) _mm512_extractf32x4_ps((__m512)v, i)

PRIMITIVE vec vfma(vec a, vec b, vec c) { return AVX(fmadd)(a, b, c); }
#define vfnma AVX(fnmadd)
#define HAS_STREAMS 1
#define vstream(to, v) BY_PRECISION(_mm512_stream_ps(to, v), _mm512_stream_pd(to, v))
#define finish_streams _mm_sfence
#define SHIFTS_COLUMNS 1 /* every unaligned load touches two cache lines */
PRIMITIVE void vunzip(vec low, vec high, vec *phases) {
    ivec places;
    for (int lane = 0; lane < LANES; lane++) places[lane] = 2 * lane;
    for (int i = 0; i < 2; i++) phases[i] = AVX(permutex2var)(low, (__m512i)(places + i), high);
}
PRIMITIVE vec vshift_in(vec v, vec splat) {
    __m512i high = (__m512i)splat, low = (__m512i)v;
    return (vec)BY_PRECISION(_mm512_alignr_epi32(high, low, 1), _mm512_alignr_epi64(high, low, 1));
}
PRIMITIVE vec vmax(vec a, vec b) { return AVX(max)(a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return AVX(min)(a, b); }
PRIMITIVE void vtranspose_pieces(vec *rows) { TRANSPOSE_BY_ZIPS(rows, AVX(unpacklo), AVX(unpackhi)) }
PRIMITIVE vec vload_pieces(const real **bases, ptrdiff_t offset) {
    __m512 half = _mm512_insertf32x4(_mm512_castps128_ps512(LOAD_PIECE(0)), LOAD_PIECE(1), 1);
    return (vec)_mm512_insertf32x4(_mm512_insertf32x4(half, LOAD_PIECE(2), 2), LOAD_PIECE(3), 3);
}
PRIMITIVE void vstore_piece(real *to, vec v, int piece) {
    _mm_storeu_ps((float *)to, piece == 0 ? PIECE_OF(0) : piece == 1 ? PIECE_OF(1) : piece == 2 ? PIECE_OF(2) : PIECE_OF(3));
}
PRIMITIVE int vany(vec a, vec bits) { return _mm512_test_epi32_mask((__m512i)a, (__m512i)bits) != 0; }
PRIMITIVE vec permute(const real *table, int entries, vec index, int half) {
    vec low = table_column(table, entries, 0, half), high = table_column(table, entries, LANES, half);
    return entries <= LANES ? AVX(permutexvar)((__m512i)index, low) : AVX(permutex2var)(low, (__m512i)index, high);
}
LOOKUP_BY(permute)
