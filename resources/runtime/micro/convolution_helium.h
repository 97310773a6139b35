/* Convolutions with Helium. The parameters of four channels are their biases, their multipliers, and their shifts. */

INLINE int32x4_t finish_lanes(const convolution *c, int32x4_t sums, const int32_t *own) {
    return rescale_lanes(vaddq(sums, vldrwq_s32(own)), vldrwq_s32(own + 4), vldrwq_s32(own + 8), !c->shrinks, c->to.low < c->to.zero);
}

/* Weights are [outputs / 4][depth / 16][4][16]. */
INLINE void convolve(const convolution *c, const int8_t *in, int8_t *out, int8_t *scratch) {
    _Pragma("nounroll") for (int pixel = 0; pixel < c->y.count * c->x.count; pixel++, out += c->outputs) {
        const int8_t *patch = patch_of(c, in, pixel, scratch), *weights = c->weights;
        const int32_t *own = c->parameters;
        _Pragma("nounroll") for (int first = 0; first < c->outputs; first += 4, own += 12) {
            int32x4_t sums = {0};
            int32_t lanes[4] = {0};
            _Pragma("unroll 4") for (int at = 0; at < depth_of(c); at += 16, weights += 64) {
                int8x16_t inputs = vldrbq_s8(patch + at);
                UNROLLED for (int lane = 0; lane < 4; lane++) lanes[lane] = vmladavaq(lanes[lane], inputs, vldrbq_s8(weights + 16 * lane));
            }
            UNROLLED for (int lane = 0; lane < 4; lane++) sums[lane] = lanes[lane];
            store_lanes(out + first, finish_lanes(c, sums, own), c->to, left_of(c, first, 4));
        }
    }
}

/* Weights are [channels / 8][y][x][8]. The parameters of the even channels come before those of the odd ones. */
INLINE void convolve_depthwise(const convolution *c, const int8_t *in, int8_t *out, int8_t *scratch) {
    _Pragma("nounroll") for (unsigned pixel = 0; pixel < (unsigned)(c->y.count * c->x.count); pixel++, out += c->outputs) {
        int top = pixel / c->x.count * c->y.stride - c->y.pad, left = pixel % c->x.count * c->x.stride - c->x.pad;
        int is_whole = is_inside(&c->y, top) && is_inside(&c->x, left), pitch = (is_whole ? c->x.size : c->x.kernel) * c->channels;
        const int8_t *patch = is_whole ? in + (top * c->x.size + left) * c->channels : patch_of(c, in, pixel, scratch);
        const int8_t *weights = c->weights;
        const int32_t *own = c->parameters;
        _Pragma("nounroll") for (int first = 0; first < c->outputs; first += 8, own += 24) {
            int32x4_t even = {0}, odd = {0};
            UNROLLED for (int y = 0; y < c->y.kernel; y++)
                UNROLLED for (int x = 0; x < c->x.kernel; x++, weights += 8) {
                    int16x8_t inputs = vldrbq_s16(patch + first + y * pitch + x * c->channels), factors = vldrbq_s16(weights);
                    even = vaddq(even, vmullbq_int(inputs, factors)), odd = vaddq(odd, vmulltq_int(inputs, factors));
                    __asm__("" : "+w"(even), "+w"(odd)); /* or the products are all made first, and spilled */
                }
            int16x8_t both = vqmovntq(vqmovnbq(vuninitializedq_s16(), finish_lanes(c, even, own)), finish_lanes(c, odd, own + 12));
            both = vminq(vmaxq(vqaddq(both, (int16_t)c->to.zero), vdupq_n_s16(c->to.low)), vdupq_n_s16(c->to.high));
            if (left_of(c, first, 8) >= 8) vstrbq_s16(out + first, both);
            else vstrbq_p_s16(out + first, both, vctp16q(c->outputs - first));
        }
    }
}
