/* What threads need to wait for each other. It keeps to OpenMP 3.1, for Fujitsu's compiler. */

#include <sched.h>

static inline ptrdiff_t peek(const ptrdiff_t *place) {
    ptrdiff_t value;
#pragma omp atomic read
    value = *place;
    return value;
}

static inline void post(ptrdiff_t *place, ptrdiff_t value) {
#pragma omp atomic write
    *place = value;
}

static inline void fence(void) {
#pragma omp flush
}

#ifdef __x86_64__ /* lets the core's other hardware thread run */
#define relax() __builtin_ia32_pause()
#else
#define relax()
#endif

#ifdef __linux__
#define current_cpu() sched_getcpu()
#else
#define current_cpu() (-1)
#endif
