/* Asks the processor whether it has the instructions that a library was built for. */
#ifndef STUDIO_PROCESSOR_H
#define STUDIO_PROCESSOR_H

#include "system.h"

#ifdef __x86_64__

static inline uint32_t cpuid(uint32_t leaf, uint32_t subleaf, int index) {
    uint32_t values[4];
    __asm__("cpuid" : "=a"(values[0]), "=b"(values[1]), "=c"(values[2]), "=d"(values[3]) : "a"(leaf), "c"(subleaf));
    return values[index];
}

static inline int has_feature(uint32_t leaf, uint32_t subleaf, int index, int bit) {
    return cpuid(0, 0, 0) >= leaf && cpuid(leaf, subleaf, index) >> bit & 1;
}

/* Wide registers are of use only if the system saves them. */
static inline int saves_registers(uint32_t mask) {
    uint32_t saved, high;
    if (!has_feature(1, 0, 2, 27)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & mask) == mask;
}

#elif defined(__arm__)

enum { LINUX_AT_HWCAP = 16 };
static inline int has_capability(int bit) { return linux_getauxval(LINUX_AT_HWCAP) >> bit & 1; }

#elif defined(__wasm__) /* a browser refuses a module that it cannot run */

#elif !defined(__aarch64__)

#error "There are no feature checks for this architecture."

#elif defined(_WIN32)

IMPORT int IsProcessorFeaturePresent(unsigned long);
static inline int has_dot_product(void) { return IsProcessorFeaturePresent(43); }
static inline int has_float16(void) { return has_dot_product(); } /* every core with the one has the other */

#elif defined(STUDIO_LINUX)

enum { LINUX_AT_HWCAP = 16, LINUX_AT_HWCAP2 = 26, ASIMDHP_BIT = 10, ASIMDDP_BIT = 20, I8MM_BIT = 13 };
static inline int has_dot_product(void) { return linux_getauxval(LINUX_AT_HWCAP) >> ASIMDDP_BIT & 1; }
static inline int has_float16(void) { return linux_getauxval(LINUX_AT_HWCAP) >> ASIMDHP_BIT & 1; }
static inline int has_matrix_product(void) { return linux_getauxval(LINUX_AT_HWCAP2) >> I8MM_BIT & 1; }

#elif defined(__QNX__)

/* QNX cannot be asked without its own headers. So a thread tries the instruction, and ends early if it is illegal. */
void (*posix_signal(int, void (*)(int)))(int) SYMBOL(signal);
int posix_sigaction(int, const void *, void *) SYMBOL(sigaction);
int posix_thread_sigmask(int, const void *, void *) SYMBOL(pthread_sigmask);
void posix_thread_exit(void *) SYMBOL(pthread_exit);
enum { ILLEGAL_INSTRUCTION = 4, SET_MASK = 2 };

static void end_trial(int signal) { (void)signal; posix_thread_exit(NULL); }

enum { DOT_PRODUCT, FLOAT16, MATRIX_PRODUCT };
static int works[3];

static void *try_instruction(void *result) {
    system_object no_signals = {{0}};
    posix_thread_sigmask(SET_MASK, &no_signals, NULL);
    if (result == works + DOT_PRODUCT) __asm__ volatile(".inst 0x4e809400" ::: "v0", "memory"); /* sdot v0.4s, v0.16b, v0.16b */
    else if (result == works + FLOAT16) __asm__ volatile(".inst 0x4e400c00" ::: "v0", "memory"); /* fmla v0.8h, v0.8h, v0.8h */
    else __asm__ volatile(".inst 0x4e80a400" ::: "v0", "memory"); /* smmla v0.4s, v0.16b, v0.16b */
    *(int *)result = 1;
    return NULL;
}

static inline int has_instruction(int kind) {
    static char lock;
    lock_briefly(&lock);
    struct { system_object halves[2]; } programs_own;
    system_thread thread;
    if (!works[kind] && !posix_sigaction(ILLEGAL_INSTRUCTION, NULL, &programs_own)) {
        posix_signal(ILLEGAL_INSTRUCTION, end_trial);
        if (!thread_start(&thread, try_instruction, works + kind)) thread_join(thread);
        posix_sigaction(ILLEGAL_INSTRUCTION, &programs_own, NULL);
    }
    int found = works[kind];
    unlock(&lock);
    return found;
}

static inline int has_dot_product(void) { return has_instruction(DOT_PRODUCT); }
static inline int has_float16(void) { return has_instruction(FLOAT16); }
static inline int has_matrix_product(void) { return has_instruction(MATRIX_PRODUCT); }

#else

/* Every Mac with an Arm processor has them. */
static inline int has_dot_product(void) { return 1; }
static inline int has_float16(void) { return 1; }

#endif

#endif
