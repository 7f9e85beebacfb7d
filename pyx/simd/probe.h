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
