/* The 8-bit layers that have no weights. */
#ifndef STUDIO_MICRO_LAYERS_H
#define STUDIO_MICRO_LAYERS_H

#include "convolution.h"

enum { MAXIMUM, AVERAGE, MEAN };
typedef struct { window_axis y, x; int channels, kind, input_zero; factor by; range to; } pooling;

/* An AVERAGE leaves the padding out, and keeps the scale. A MEAN is the sum, times a factor. */
INLINE void pool(const pooling *p, const int8_t *in, int8_t *out) {
    for (int top = -p->y.pad; top < p->y.count * p->y.stride - p->y.pad; top += p->y.stride)
        for (int left = -p->x.pad; left < p->x.count * p->x.stride - p->x.pad; left += p->x.stride) {
            int first_y = top < 0 ? 0 : top, rows = clamp(top + p->y.kernel, 0, p->y.size) - first_y;
            int first_x = left < 0 ? 0 : left, columns = clamp(left + p->x.kernel, 0, p->x.size) - first_x, count = rows * columns;
            for (int at = 0; at < p->channels; at++) {
                const int8_t *row = in + (first_y * p->x.size + first_x) * p->channels + at;
                int32_t total = p->kind == MAXIMUM ? -128 : 0;
                for (int y = 0; y < rows; y++, row += p->x.size * p->channels)
                    for (int x = 0; x < columns; x++) {
                        int value = row[x * p->channels];
                        total = p->kind != MAXIMUM ? total + value : value > total ? value : total;
                    }
                if (p->kind == AVERAGE) total = (total > 0 ? total + count / 2 : total - count / 2) / count;
                if (p->kind == MEAN) total = rescale(total - count * p->input_zero, p->by) + p->to.zero;
                *out++ = (int8_t)clamp(total, p->to.low, p->to.high);
            }
        }
}

enum { ADD, SUBTRACT, MULTIPLY, HEADROOM = 1 << 20 };
/* The second operand has `length` values, and is repeated. */
typedef struct { int kind, repeats, length, zeros[2]; factor scales[2], by; range to; } combination;

#ifdef HELIUM
INLINE int32x4_t times(int32x4_t x, factor by) {
    return rescale_lanes(x, vdupq_n_s32(by.multiplier), vdupq_n_s32(by.shift), by.shift > 0, by.shift < 0);
}
#define LANES 4
#define READ(place, zero) vsubq(vldrbq_s32(place), (int32_t)(zero))
#define WRITE(place, x, to, left) store_lanes(place, x, to, left)
#else
#define times rescale
#define LANES 1
#define READ(place, zero) (*(place) - (zero))
#define WRITE(place, x, to, left) (*(place) = in_range(x, to))
#endif

INLINE void combine(const combination *c, const int8_t *first, const int8_t *second, int8_t *out) {
    for (int repeat = 0; repeat < c->repeats; repeat++, first += c->length, out += c->length)
        for (int at = 0; at < c->length; at += LANES) {
            __auto_type a = READ(first + at, c->zeros[0]);
            __auto_type b = READ(second + at, c->zeros[1]);
            if (c->kind != MULTIPLY) a = times(a * (int32_t)HEADROOM, c->scales[0]), b = times(b * (int32_t)HEADROOM, c->scales[1]);
            a = c->kind == ADD ? a + b : c->kind == SUBTRACT ? a - b : a * b;
            WRITE(out + at, times(a, c->by), c->to, c->length % LANES ? c->length - at : LANES);
        }
}

/* A table has an entry for each byte, from -128 up. */
typedef struct { int length; const int8_t *table; const float *floats; } lookup;

INLINE void look_up(const lookup *l, const int8_t *in, int8_t *out) {
    for (int at = 0; at < l->length; at++) out[at] = l->table[in[at] + 128];
}

INLINE void dequantize(const lookup *l, const int8_t *in, float *out) {
    for (int at = 0; at < l->length; at++) out[at] = l->floats[in[at] + 128];
}

typedef struct { int length; float scale; range to; } quantization;

INLINE void quantize(const quantization *q, const float *in, int8_t *out) {
    for (int at = 0; at < q->length; at++) {
        float steps = in[at] / q->scale;
        int halves = steps > 512 ? 1024 : steps > -512 ? (int)(2 * steps) : -1024;
        out[at] = in_range(rounding_shift(halves, 1), q->to);
    }
}

/* Nested loops, the innermost last. Each has a count, and the steps of the source and of the target. */
typedef struct { int rank; const int32_t *loops; int from, to; } copying;

static void copy_loops(const int32_t *loops, int rank, const int8_t *in, int8_t *out) {
    int count = loops[0], from = loops[1], to = loops[2];
    if (rank > 1) for (; count--; in += from, out += to) copy_loops(loops + 3, rank - 1, in, out);
    else for (; count--; in += from, out += to) *out = *in;
}

INLINE void copy(const copying *c, const int8_t *in, int8_t *out) { copy_loops(c->loops, c->rank, in + c->from, out + c->to); }

/* `exponentials` has e^-d, with 31 bits after the point, for each distance d of a byte from its row's largest. */
typedef struct { int rows, length; const int32_t *exponentials; } softening;

INLINE int largest_of(const int8_t *row, int length) {
    int largest = -128;
    for (int at = 0; at < length; at++) largest = row[at] > largest ? row[at] : largest;
    return largest;
}

/* 1 / (1 + x) for 0 <= x < 1, by three of Newton's steps. */
static int32_t reciprocal(int32_t x) {
    int32_t half = (int32_t)(((uint32_t)x + 0x80000000u) >> 1), estimate = 1515870810 + high_product(-1010580540, half);
    for (int step = 0; step < 3; step++) estimate += 4 * high_product((1 << 29) - high_product(half, estimate), estimate);
    return estimate >= 1 << 30 ? INT32_MAX : 2 * estimate;
}

/* The result counts 256ths, from -128. A row has fewer than 4096 values, so that their sum fits. */
INLINE void softmax(const softening *s, const int8_t *in, int8_t *out) {
    for (int row = 0; row < s->rows; row++, in += s->length, out += s->length) {
        int largest = largest_of(in, s->length), shift = 35;
        uint32_t sum = 0;
        for (int at = 0; at < s->length; at++) sum += rounding_shift(s->exponentials[largest - in[at]], 12);
        for (; sum < 0x80000000u; sum *= 2) shift--;
        int32_t scale = reciprocal((int32_t)(sum - 0x80000000u));
        for (int at = 0; at < s->length; at++) {
            int32_t share = shift > 31 ? 0 : rounding_shift(high_product(s->exponentials[largest - in[at]], scale), shift);
            out[at] = (int8_t)clamp(share - 128, -128, 127);
        }
    }
}

INLINE void float_softmax(const softening *s, const int8_t *in, float *out) {
    for (int row = 0; row < s->rows; row++, in += s->length, out += s->length) {
        int largest = largest_of(in, s->length);
        float sum = 0;
        for (int at = 0; at < s->length; at++) sum += out[at] = (float)s->exponentials[largest - in[at]];
        for (int at = 0; at < s->length; at++) out[at] /= sum;
    }
}

#endif
