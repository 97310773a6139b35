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

#elif !defined(__aarch64__)

#error "There are no feature checks for this architecture."

#elif defined(_WIN32)

IMPORT int IsProcessorFeaturePresent(unsigned long);
static inline int has_dot_product(void) { return IsProcessorFeaturePresent(43); }

#elif defined(STUDIO_LINUX)

enum { LINUX_AT_HWCAP = 16, ASIMDDP_BIT = 20 };
static inline int has_dot_product(void) { return linux_getauxval(LINUX_AT_HWCAP) >> ASIMDDP_BIT & 1; }

#else

/* Every Mac with an Arm processor has it. QNX cannot be asked without its own headers. */
static inline int has_dot_product(void) { return 1; }

#endif

#endif
