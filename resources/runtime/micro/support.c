/* What compiled kernels may call. The linker sends their calls here, so a library needs no C library. Each is weak, so
 * that two libraries can share a program. */
#include <stddef.h>
#include <stdint.h>

#define OWN(type, name) __attribute__((weak)) type __wrap_##name

OWN(void *, memmove)(void *target, const void *source, size_t count) {
    char *to = target;
    const char *from = source;
    if (to > from) while (count--) to[count] = from[count];
    else while (count--) *to++ = *from++;
    return target;
}

OWN(void *, memcpy)(void *target, const void *source, size_t count) { return __wrap_memmove(target, source, count); }

OWN(void *, memset)(void *target, int value, size_t count) {
    while (count--) ((char *)target)[count] = (char)value;
    return target;
}

OWN(float, rintf)(float x) {
    float size = __builtin_fabsf(x);
    return size < 0x1p23f ? __builtin_copysignf(size + 0x1p23f - 0x1p23f, x) : x;
}

OWN(float, floorf)(float x) { return __wrap_rintf(x) - (__wrap_rintf(x) > x); }
OWN(float, ceilf)(float x) { return -__wrap_floorf(-x); }
OWN(float, fmaxf)(float x, float y) { return x > y || y != y ? x : y; }
OWN(float, fminf)(float x, float y) { return x < y || y != y ? x : y; }

OWN(float, sqrtf)(float x) {
    if (!(x > 0) || x == __builtin_inff()) return x < 0 ? __builtin_nanf("") : x;
    if (x < 0x1p-100f) return __wrap_sqrtf(x * 0x1p64f) * 0x1p-32f;
    union { float number; uint32_t bits; } root = {x};
    root.bits = (root.bits >> 1) + (127 << 22);
    for (int step = 0; step < 4; step++) root.number = (root.number + x / root.number) / 2;
    return root.number;
}
