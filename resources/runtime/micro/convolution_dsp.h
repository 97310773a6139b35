/* Convolution with Arm's DSP extension, whose SMLAD adds two 16-bit products.
 *
 * Four inputs, a b c d, widen to the pairs a c and b d. A word of weights holds one such pair for two outputs. */

INLINE int32_t even_bytes(int32_t bytes) { return __sxtb16(bytes); }
INLINE int32_t odd_bytes(int32_t bytes) { return __sxtb16(__ror(bytes, 8)); }

/* Two outputs at four pixels, which takes all 14 registers, and so more than a compiler can give. */
INLINE void multiply_tile(const word *columns, const word *weights, int steps, int32_t sums[8]) {
    register const word *r0 __asm__("r0") = columns, *r1 __asm__("r1") = weights;
    register int32_t *r2 __asm__("r2") = sums;
    register const word *r3 __asm__("r3") = weights + steps;
    __asm__ volatile(
        ".macro product first, sum, x, w\n"
        "  .if \\first\n smuad \\sum, \\x, \\w\n .else\n smlad \\sum, \\x, \\w, \\sum\n .endif\n"
        ".endm\n"
        ".macro step first\n"
        "  ldr r12, [r1], #4\n  ldrd r2, r3, [r0], #8\n  sxtb16 lr, r12, ror #8\n  sxtb16 r12, r12\n"
        "  product \\first, r4, r2, r12\n  product \\first, r5, r2, lr\n"
        "  product \\first, r6, r3, r12\n  product \\first, r7, r3, lr\n"
        "  ldrd r2, r3, [r0], #8\n"
        "  product \\first, r8, r2, r12\n  product \\first, r9, r2, lr\n"
        "  product \\first, r10, r3, r12\n  product \\first, r11, r3, lr\n"
        ".endm\n"
        "push {r2-r11, lr}\n"
        "step 1\n"
        ".rept (%c4 - 1) %% 8\n step 0\n .endr\n"
        ".if %c4 > 8\n"
        "1:\n .rept 8\n step 0\n .endr\n"
        "ldr r2, [sp, #4]\n cmp r1, r2\n bne 1b\n"
        ".endif\n"
        "ldr r2, [sp], #8\n"
        "stm r2, {r4-r11}\n"
        "pop {r4-r11, lr}\n"
        ".purgem step\n .purgem product\n"
        : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3) : "i"(steps) : "r12", "cc", "memory");
}

/* The scratch memory has the widened inputs of four pixels, if there are that many, and then room for one patch. */
INLINE void convolve(const convolution *c, const int8_t *in, int8_t *out, int8_t *scratch) {
    int pixels = c->y.count * c->x.count, words = ROUND_UP(depth_of(c), 4) / 4, pixel = 0;
    word *columns = (word *)scratch;
    if (pixels >= 4) scratch += 32 * words;
    for (; pixel + 4 <= pixels; pixel += 4, out += 4 * c->outputs) {
        _Pragma("nounroll") for (int lane = 0; lane < 4; lane++) {
            const unaligned_word *patch = (const unaligned_word *)patch_of(c, in, pixel + lane, scratch);
            _Pragma("unroll 8") for (int at = 0; at < words; at++) {
                int32_t bytes = patch[at];
                columns[8 * at + lane] = even_bytes(bytes), columns[8 * at + 4 + lane] = odd_bytes(bytes);
            }
        }
        const channel *own = (const channel *)c->parameters;
        const word *weights = (const word *)c->weights;
        _Pragma("nounroll") for (int first = 0; first < c->outputs; first += 2, own += 2, weights += 2 * words) {
            int32_t sums[8];
            multiply_tile(columns, weights, 2 * words, sums);
            UNROLLED for (int side = 0; side < 2; side++) {
                channel each = own[side];
                UNROLLED for (int lane = 0; lane < 4; lane++)
                    if (side < left_of(c, first, 2)) out[lane * c->outputs + first + side] = finish(c, sums[2 * lane + side] + each.bias, each.by);
            }
        }
    }
    _Pragma("nounroll") for (pixel = pixels / 4 * 4; pixel < pixels; pixel++, out += c->outputs) {
        const unaligned_word *patch = (const unaligned_word *)patch_of(c, in, pixel, scratch);
        const channel *own = (const channel *)c->parameters;
        const word *weights = (const word *)c->weights;
        _Pragma("nounroll") for (int first = 0; first < c->outputs; first += 2, own += 2) {
            int32_t one = own[0].bias, other = own[1].bias;
            _Pragma("unroll 4") for (int at = 0; at < words; at++, weights += 2) {
                int32_t even = even_bytes(patch[at]), odd = odd_bytes(patch[at]);
                one = __smlad(odd, even_bytes(weights[1]), __smlad(even, even_bytes(weights[0]), one));
                other = __smlad(odd, odd_bytes(weights[1]), __smlad(even, odd_bytes(weights[0]), other));
            }
            out[first] = finish(c, one, own[0].by);
            if (left_of(c, first, 2) > 1) out[first + 1] = finish(c, other, own[1].by);
        }
    }
}
