/* 16-bit floats, by hand: not every compiler has them, and those that do may call a library for them. */
#ifndef STUDIO_HALVES_H
#define STUDIO_HALVES_H

#include <stdint.h>

typedef union { float number; uint32_t bits; } float_bits;

static inline float from_half(uint16_t half) {
    float_bits value = {.bits = (uint32_t)(half & 0x7FFF) << 13};
    if ((half & 0x7C00) == 0x7C00) value.bits |= 0x7F800000;
    else if (half & 0x7C00) value.bits += (127 - 15) << 23;
    else value.number = (float)(half & 0x3FF) * 0x1p-24f;
    return half >> 15 ? -value.number : value.number;
}

/* For a finite number. One that is too large becomes the largest. */
static inline uint16_t to_half(float number) {
    float size = __builtin_fabsf(number);
    float_bits value = {(size < 65504 ? size : 65504) * 0x1p-112f};
    return (uint16_t)((value.bits + 0xFFF + (value.bits >> 13 & 1)) >> 13 | (number < 0) << 15);
}

/* For a finite number. */
static inline uint16_t to_bfloat16(float number) {
    float_bits value = {number};
    return (uint16_t)((value.bits + 0x7FFF + (value.bits >> 16 & 1)) >> 16);
}

#endif
