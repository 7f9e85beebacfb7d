/* Included first, this makes SIMDe stand in for AVX-512, and the CPU seem to have it. */
#define _GNU_SOURCE 1 /* as Python.h, which expects to come first, would define it */
#include <immintrin.h>
#include <stdint.h>
#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __builtin_cpu_supports(feature) 1
