/* The A64FX's sector size registers. Touching one raises SIGILL unless the kernel has opened them. */
#include <stdint.h>

#if defined(__aarch64__) && defined(__linux__) && !defined(__FUJITSU)
#include <setjmp.h>
#include <signal.h>

static sigjmp_buf before_access;

static void on_refused_access(int number) { siglongjmp(before_access, 1); }

#define READ(name, value) __asm__ volatile("mrs %0, " name : "=r"(value))
#define WRITE(name, value) __asm__ volatile("msr " name ", %0\n\tisb" : : "r"(value))
#define SWAP(name) { READ(name, *before); WRITE(name, value); READ(name, *after); }

/* Returns whether the access was allowed. One thread at a time. */
static int try_sector_register(int level, uint64_t value, uint64_t *before, uint64_t *after) {
    struct sigaction guard = {.sa_handler = on_refused_access}, previous;
    volatile int allowed = 0;
    sigaction(SIGILL, &guard, &previous);
    if (sigsetjmp(before_access, 1) == 0) {
        if (level == 1) SWAP("S3_3_C11_C8_2") else SWAP("S3_3_C15_C8_2")
        allowed = 1;
    }
    sigaction(SIGILL, &previous, NULL);
    return allowed;
}
#else
#define try_sector_register(level, value, before, after) 0
#endif
