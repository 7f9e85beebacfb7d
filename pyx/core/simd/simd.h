/* The vector primitives of one ISA in one precision. setup.py defines ISA_HEADER and REAL_BYTES;
   simd.pxi says what each primitive does. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if REAL_BYTES == 4
typedef float real;
typedef int32_t word;
typedef uint32_t uword;
#define BY_PRECISION(single, twice) single
#else
typedef double real;
typedef int64_t word;
typedef uint64_t uword;
#define BY_PRECISION(single, twice) twice
#endif

#define LANES (VECTOR_BYTES / REAL_BYTES)
#define PIECE (16 / REAL_BYTES)
#define PRIMITIVE static inline __attribute__((always_inline))

/* The kernels pass register-tile sizes as arguments, which are constants only once inlined. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

#define prefetch_near(address) __builtin_prefetch(address, 0, 3)
#define prefetch_far(address) __builtin_prefetch(address, 0, 2)

#include ISA_HEADER

#if defined(__x86_64__) && defined(__AVX__) && !defined(__clang__) && (VECTOR_BYTES < 64 || defined(__AVX512F__))
PRIMITIVE vec vopaque(vec v) { __asm__("" : "+v"(v)); return v; }
#define vfma_in_place vfma_in_place
PRIMITIVE vec vfma_in_place(vec a, vec b, vec c) {
    __asm__ volatile(BY_PRECISION("vfmadd231ps", "vfmadd231pd") " %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}
#elif defined(__aarch64__) && !defined(__clang__) && !defined(__FUJITSU)
PRIMITIVE vec vopaque(vec v) { __asm__("" : "+w"(v)); return v; }
#else
#define vopaque(v) (v)
#endif

#if defined(__FUJITSU)
#define opaque(address) ((real *)(address))
#else
PRIMITIVE real *opaque(const real *address) { __asm__("" : "+r"(address)); return (real *)address; }
#endif

#ifndef LINE_BYTES
#define LINE_BYTES 64
#endif
#ifndef vfma_in_place
#define vfma_in_place vfma
#endif
#ifndef SHIFTS_COLUMNS
#define SHIFTS_COLUMNS 0
#define vunzip(low, high, phases)
#define vshift_in(v, splat) (v)
#endif
#ifndef HAS_STREAMS
#define HAS_STREAMS 0
#define vstream vstore
#define finish_streams()
#endif
#ifndef vconstant
#define vconstant vsplat
#endif
#ifndef vfnma
#define vfnma(a, b, c) vfma(vmul(a, vsplat(-1)), b, c)
#endif
#ifndef vfused
#define vfused vfma
#endif
