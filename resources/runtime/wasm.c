/* The little that a WebAssembly library needs of a C library. Rare mathematics is imported from JavaScript's Math. */
#include <stddef.h>
#include <stdint.h>

enum { PAGE = 65536 };

/* Blocks are few and large, and most last as long as the library. A freed one is reused whole. */
typedef struct block { _Alignas(16) struct block *next_free; size_t size; } block;
static block *first_free;

__attribute__((visibility("default"))) void *malloc(size_t size) {
    for (block **link = &first_free; *link; link = &(*link)->next_free) {
        block *found = *link;
        if (found->size >= size && found->size / 4 <= size + PAGE) return *link = found->next_free, found + 1;
    }
    size_t pages = ((uint64_t)size + sizeof(block) + PAGE - 1) / PAGE, first = __builtin_wasm_memory_grow(0, pages);
    if (first == SIZE_MAX) return NULL;
    block *made = (block *)(first * PAGE);
    made->size = pages * PAGE - sizeof(block);
    return made + 1;
}

__attribute__((visibility("default"))) void free(void *memory) {
    if (!memory) return;
    block *freed = (block *)memory - 1;
    freed->next_free = first_free;
    first_free = freed;
}

float powf(float base, float exponent) {
    if (exponent == 0 || base == 1) return 1;
    float size = (float)__builtin_exp(exponent * __builtin_log(__builtin_fabsf(base)));
    if (!__builtin_signbit(base)) return size;
    if (exponent != __builtin_truncf(exponent)) return base == 0 || __builtin_isinf(base) ? size : __builtin_nanf("");
    return exponent / 2 == __builtin_truncf(exponent / 2) ? size : -size;
}
