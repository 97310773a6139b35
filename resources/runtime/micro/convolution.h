/* Convolutions and dense layers on 8-bit tensors with the channels last. micro/packing.py lays out their weights. */
#ifndef STUDIO_MICRO_CONVOLUTION_H
#define STUDIO_MICRO_CONVOLUTION_H

#include "arithmetic.h"

/* The bias includes the input's zero point, so inputs are multiplied as they are stored. */
typedef struct { int32_t bias; factor by; } channel;

typedef struct {
    window_axis y, x;
    int channels, outputs, groups, input_zero;
    int shrinks; /* every factor is under a half, and normalised */
    range to;
    const int8_t *weights;
    const int32_t *parameters;
} convolution;

INLINE int depth_of(const convolution *c) { return c->y.kernel * c->x.kernel * c->channels; }
/* Of the last channels, how many are left. It is a constant where the count is a multiple of `group`. */
INLINE int left_of(const convolution *c, int first, int group) { return c->outputs % group ? c->outputs - first : group; }

INLINE int8_t finish(const convolution *c, int32_t sum, factor by) {
    if (!c->shrinks) return in_range(rescale(sum, by), c->to);
#ifdef DSP /* as a signed number, twice the multiplier is 2^32 too small, and adding the sum makes up for that */
    __asm__("smmlar %0, %1, %2, %1" : "=r"(sum) : "r"(sum), "r"((uint32_t)by.multiplier * 2));
#else
    sum = high_product(sum, by.multiplier);
#endif
    if (c->to.low < c->to.zero) sum -= sum < 0;
    return (int8_t)clamp(((sum >> ~by.shift) + 1 + 2 * c->to.zero) >> 1, c->to.low, c->to.high);
}

/* Copies `count` bytes, or repeats the zero point if `in` is null. It may write up to 15 more. */
INLINE void move(const convolution *c, int8_t *out, const int8_t *in, int count, int is_padding) {
#ifdef HELIUM
    for (int at = 0; at < count; at += 16) vstrbq_s8(out + at, is_padding ? vdupq_n_s8(c->input_zero) : vldrbq_s8(in + at));
#else
    int32_t zeros = (int32_t)((uint8_t)c->input_zero * 0x01010101u);
    if (c->channels % 4 == 0)
        for (int at = 0; at < count; at += 4) *(word *)(out + at) = is_padding ? zeros : *(const word *)(in + at);
#ifdef DSP
    else for (int at = 0; at < count; at += 4) *(unaligned_word *)(out + at) = is_padding ? zeros : *(const unaligned_word *)(in + at);
#else
    else for (int at = 0; at < count; at++) out[at] = is_padding ? (int8_t)zeros : in[at];
#endif
#endif
}

INLINE int is_inside(const window_axis *axis, int first) {
    return first >= 0 && first + (axis->kernel - 1) * axis->dilation < axis->size;
}

/* The inputs of one output pixel, one after another: where they are, or else gathered in `scratch`. */
INLINE const int8_t *patch_of(const convolution *c, const int8_t *in, unsigned pixel, int8_t *scratch) {
    int channels = c->channels, row_bytes = c->x.kernel * channels, is_point = depth_of(c) == channels;
    int is_unpadded = !c->y.pad && !c->x.pad && (c->y.count - 1) * c->y.stride < c->y.size && (c->x.count - 1) * c->x.stride < c->x.size;
    if (is_point && is_unpadded && c->y.stride == 1 && c->x.stride == 1) return in + pixel * channels;
    int top = pixel / c->x.count * c->y.stride - c->y.pad, left = pixel % c->x.count * c->x.stride - c->x.pad;
    in += (top * c->x.size + left) * channels;
    if (is_point && is_unpadded) return in;
    int8_t *out = scratch;
    int row_step = c->y.dilation * c->x.size * channels;
    if (c->x.dilation == 1 && is_inside(&c->y, top) && is_inside(&c->x, left)) {
        for (int y = 0; y < c->y.kernel; y++) move(c, out + y * row_bytes, in + y * row_step, row_bytes, 0);
        return scratch;
    }
    _Pragma("nounroll") for (int y = 0; y < c->y.kernel; y++, in += row_step) {
        _Pragma("nounroll") for (int x = 0; x < c->x.kernel; x++, out += channels) {
            if ((unsigned)(top + y * c->y.dilation) < (unsigned)c->y.size && (unsigned)(left + x * c->x.dilation) < (unsigned)c->x.size)
                move(c, out, in + x * c->x.dilation * channels, channels, 0);
            else move(c, out, in, channels, 1);
        }
    }
    return scratch;
}

#if defined(HELIUM)
#include "convolution_helium.h"
#else
#if defined(DSP)
#include "convolution_dsp.h"
#else

/* Weights are [outputs / 4][depth][4]. */
INLINE void convolve(const convolution *c, const int8_t *in, int8_t *out, int8_t *scratch) {
    for (int pixel = 0; pixel < c->y.count * c->x.count; pixel++, out += c->outputs) {
        const int8_t *patch = patch_of(c, in, pixel, scratch), *weights = c->weights;
        const channel *own = (const channel *)c->parameters;
        for (int first = 0; first < c->outputs; first += 4, own += 4) {
            int32_t sums[4] = {own[0].bias, own[1].bias, own[2].bias, own[3].bias};
            _Pragma("unroll 4") for (int at = 0; at < depth_of(c); at++, weights += 4)
                UNROLLED for (int lane = 0; lane < 4; lane++) sums[lane] += patch[at] * weights[lane];
            UNROLLED for (int lane = 0; lane < 4; lane++)
                if (lane < left_of(c, first, 4)) out[first + lane] = finish(c, sums[lane], own[lane].by);
        }
    }
}

#endif
#include "depthwise.h"
#endif

/* Any other grouping. Weights are [outputs][y][x][channels of the group]. */
INLINE void convolve_groups(const convolution *c, const int8_t *in, int8_t *out, int8_t *scratch) {
    int channels = c->channels / c->groups, outputs = c->outputs / c->groups;
    for (int pixel = 0; pixel < c->y.count * c->x.count; pixel++) {
        const int8_t *patch = patch_of(c, in, pixel, scratch), *weights = c->weights;
        const channel *own = (const channel *)c->parameters;
        for (int group = 0; group < c->groups; group++, patch += channels)
            for (int output = 0; output < outputs; output++, own++) {
                int32_t sum = own->bias;
                for (int tap = 0; tap < c->y.kernel * c->x.kernel; tap++)
                    for (int at = 0; at < channels; at++) sum += patch[tap * c->channels + at] * *weights++;
                *out++ = finish(c, sum, own->by);
            }
    }
}

#endif
