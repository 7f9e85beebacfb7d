/* Included first, this makes SIMDe stand in for AVX-512, and the CPU seem to have it. */
#define _GNU_SOURCE 1 /* as Python.h, which expects to come first, would define it */
#include <immintrin.h>
#include <stdint.h>
#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __builtin_cpu_supports(feature) 1

/* SIMDe has no streaming stores. The real ones fault on an address that is not aligned. */
#define ALIGNED(address) ((uintptr_t)(address) % 64 ? __builtin_trap() : (void)0, address)
#define _mm512_stream_ps(to, v) simde_mm512_storeu_ps(ALIGNED(to), v)
#define _mm512_stream_pd(to, v) simde_mm512_storeu_pd(ALIGNED(to), v)
