/* Depthwise convolution, one channel at a time, with its weights in registers. Weights are [channels][y][x].
 *
 * A channel is first copied into a padded plane of 16-bit numbers, so the output may lie over the input. */

enum { MAX_TAPS = 64 };

#ifdef DSP
/* Adds the products of two neighbouring inputs, of which the first meets the weight `x`. */
INLINE int32_t add_taps(int32_t sum, int32_t inputs, const int32_t *pairs, int x, int kernel) {
    if (x < -1 || x >= kernel) return sum;
    if (x == -1) return __builtin_arm_smlatb(inputs, pairs[0], sum);
    if (x < kernel - 1) return __smlad(inputs, pairs[x], sum);
    return x ? __builtin_arm_smlabt(inputs, pairs[x - 1], sum) : __builtin_arm_smlabb(inputs, pairs[0], sum);
}
#endif

INLINE void convolve_depthwise(const convolution *c, const int8_t *in, int8_t *out, int8_t *scratch) {
    typedef int16_t __attribute__((may_alias)) element;
    int width = c->x.kernel, taps = c->y.kernel * width, channels = c->channels;
    int reach = (ROUND_UP(c->x.count, 2) - 1) * c->x.stride + width, rows = (c->y.count - 1) * c->y.stride + c->y.kernel;
    int pitch = ROUND_UP(reach > c->x.pad + c->x.size ? reach : c->x.pad + c->x.size, 2);
    if (rows < c->y.pad + c->y.size) rows = c->y.pad + c->y.size;
    element *plane = (element *)scratch;
    for (int at = 0; at < rows * pitch / 2; at++) ((word *)plane)[at] = (int32_t)((uint16_t)c->input_zero * 0x10001u);
    _Pragma("nounroll") for (int first = 0; first < channels; first++) {
        const int8_t *source = in + first, *weights = c->weights + first * taps;
        element *row = plane + c->y.pad * pitch + c->x.pad;
        _Pragma("nounroll") for (int y = 0; y < c->y.size; y++, row += pitch, source += c->x.size * channels)
            _Pragma("unroll 12") for (int x = 0; x < c->x.size; x++) row[x] = source[x * channels];
        int32_t pairs[MAX_TAPS];
        UNROLLED for (int tap = 0; tap < taps; tap++) {
            pairs[tap] = weights[tap];
#ifdef DSP
            if (tap % width < width - 1) __asm__("pkhbt %0, %0, %1, lsl #16" : "+r"(pairs[tap]) : "r"((int32_t)weights[tap + 1]));
#endif
        }
        channel own = ((const channel *)c->parameters)[first];
        int8_t *target = out + first;
        _Pragma("nounroll") for (int y = 0; y < c->y.count; y++, target += c->x.count * channels)
            _Pragma("nounroll") for (int x = 0; x < c->x.count; x += 2) {
                const element *corner = plane + y * c->y.stride * pitch + x * c->x.stride;
                int32_t one = own.bias, other = own.bias;
                UNROLLED for (int line = 0; line < c->y.kernel; line++) {
#ifdef DSP
                    UNROLLED for (int at = 0; at < width + c->x.stride; at += 2) {
                        int32_t inputs = *(const word *)(corner + line * pitch + at);
                        one = add_taps(one, inputs, pairs + line * width, at, width);
                        other = add_taps(other, inputs, pairs + line * width, at - c->x.stride, width);
                    }
#else
                    UNROLLED for (int at = 0; at < width; at++) {
                        one += corner[line * pitch + at] * pairs[line * width + at];
                        other += corner[line * pitch + at + c->x.stride] * pairs[line * width + at];
                    }
#endif
                }
                target[x * channels] = finish(c, one, own.by);
                if (c->x.count % 2 == 0 || x + 1 < c->x.count) target[(x + 1) * channels] = finish(c, other, own.by);
            }
    }
}
