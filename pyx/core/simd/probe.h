/* Which ISAs this CPU and operating system support. */
#if defined(__x86_64__)
#define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define has_avx512() \
    (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#else
#define has_avx2() 0
#define has_avx512() 0
#endif

#if defined(__aarch64__)
#define has_neon() 1
#else
#define has_neon() 0
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#include <sys/prctl.h>

/* Linux's numbers, which older C libraries do not name. */
enum { CAN_READ_CPU_ID = 1 << 11, GET_SVE_LENGTH = 51, SVE_LENGTH_MASK = 0xffff };

/* Without SVE the call gives -1. */
#define has_sve512() ((prctl(GET_SVE_LENGTH, 0, 0, 0, 0) & SVE_LENGTH_MASK) == 64)

static int has_a64fx_cores(void) {
    unsigned long id = 0;
    if (getauxval(AT_HWCAP) & CAN_READ_CPU_ID) __asm__ volatile("mrs %0, midr_el1" : "=r"(id));
    return (id >> 24 & 0xff) == 0x46 && (id >> 4 & 0xfff) == 0x001; /* implementer and part */
}
#else
#define has_sve512() 0
#define has_a64fx_cores() 0
#endif
