/* The fixed-point arithmetic of TensorFlow Lite Micro, to the bit, and what all layers share.
 *
 * A layer is a constant structure, and its kernel is inlined, so every size and flag is known when it is compiled.
 * Kernels may read, but never write, up to 16 bytes past a tensor. */
#ifndef STUDIO_MICRO_ARITHMETIC_H
#define STUDIO_MICRO_ARITHMETIC_H

#include <stddef.h>
#include <stdint.h>

#if defined(__ARM_FEATURE_MVE)
#define HELIUM
#include <arm_mve.h>
#endif
#if defined(__ARM_FEATURE_DSP) && defined(__thumb2__)
#define DSP
#include <arm_acle.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROUND_UP(count, step) (((count) + (step) - 1) / (step) * (step))

typedef int32_t __attribute__((may_alias)) word;
typedef int32_t __attribute__((may_alias, aligned(1))) unaligned_word;

/* A real factor: multiplier * 2^(shift - 31). */
typedef struct { int32_t multiplier, shift; } factor;
/* What a result is clamped to, after its zero point is added. */
typedef struct { int zero, low, high; } range;
typedef struct { int size, count, kernel, stride, dilation, pad; } window_axis; /* `count` is the output's size */

/* x * multiplier / 2^31, with halves rounded up. The multiplier is not negative. */
INLINE int32_t high_product(int32_t x, int32_t multiplier) {
#if defined(__thumb__) && !defined(__thumb2__) /* which has no long multiplication */
    uint32_t x_low = x & 0xFFFF, m_low = multiplier & 0xFFFF, m_high = multiplier >> 16;
    int32_t middle = (x >> 16) * (int32_t)m_low + (int32_t)(x_low * m_low >> 16) + (1 << 14);
    return (int32_t)(2 * (uint32_t)(x >> 16) * m_high + (middle >> 15) + ((x_low * m_high + (middle & 0x7FFF)) >> 15));
#else
    return (int32_t)(((int64_t)x * multiplier + (1 << 30)) >> 31);
#endif
}

/* x / 2^shift, with halves rounded away from zero. */
INLINE int32_t rounding_shift(int32_t x, int shift) { return shift ? (((x - (x < 0)) >> (shift - 1)) + 1) >> 1 : x; }

INLINE int32_t rescale(int32_t x, factor by) {
    if (by.shift > 0) return high_product((int32_t)((uint32_t)x << by.shift), by.multiplier);
    return rounding_shift(high_product(x, by.multiplier), -by.shift);
}

INLINE int32_t clamp(int32_t x, int32_t low, int32_t high) {
#ifdef DSP
    if (low == -128 && high == 127) return __ssat(x, 8);
#endif
    return x < low ? low : x > high ? high : x;
}

INLINE int8_t in_range(int32_t x, range to) { return (int8_t)clamp(x + to.zero, to.low, to.high); }

#ifdef HELIUM
/* Without `keeps_sign`, a negative half is rounded up, which suits results that are then clamped to zero. */
INLINE int32x4_t rescale_lanes(int32x4_t x, int32x4_t multiplier, int32x4_t shift, int may_grow, int keeps_sign) {
    if (may_grow) x = vshlq(x, vmaxq(shift, vdupq_n_s32(0))), shift = vminq(shift, vdupq_n_s32(0));
    x = vqrdmulhq(x, multiplier);
    return vrshlq(keeps_sign ? vqaddq(x, vshrq(vandq(x, shift), 31)) : x, shift);
}

INLINE void store_lanes(int8_t *out, int32x4_t x, range to, int count) {
    x = vminq(vmaxq(vaddq(x, (int32_t)to.zero), vdupq_n_s32(to.low)), vdupq_n_s32(to.high));
    if (count >= 4) vstrbq_s32(out, x);
    else vstrbq_p_s32(out, x, vctp32q(count));
}
#endif

#endif
