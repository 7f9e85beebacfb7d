/* Included first, this makes SIMDe stand in for AVX-512, and the CPU seem to have it. */
#define _GNU_SOURCE 1 /* as Python.h, which expects to come first, would define it */
#include <immintrin.h>
#include <stdint.h>
#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* These are missing from Debian's SIMDe. A streaming store must be aligned, as on the CPU. */
static inline __m512i shifted_down(__m512i high, __m512i low, int bytes) {
    __m512i both[2] = {low, high};
    __builtin_memcpy(&low, (char *)both + bytes, sizeof low);
    return low;
}
static inline void *must_be_aligned(void *address) {
    if ((uintptr_t)address % 64) __builtin_trap();
    return address;
}
#undef _mm512_alignr_epi32
#undef _mm512_alignr_epi64
#undef _mm512_stream_ps
#undef _mm512_stream_pd
#define _mm512_alignr_epi32(high, low, count) shifted_down(high, low, 4 * (count))
#define _mm512_alignr_epi64(high, low, count) shifted_down(high, low, 8 * (count))
#define _mm512_stream_ps(to, v) _mm512_storeu_ps(must_be_aligned(to), v)
#define _mm512_stream_pd(to, v) _mm512_storeu_pd(must_be_aligned(to), v)

#define __builtin_cpu_supports(feature) 1
