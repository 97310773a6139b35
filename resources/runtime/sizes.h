/* For a library of several sizes: chooses the one for some inputs, and pads them to it. */
#ifndef STUDIO_SIZES_H
#define STUDIO_SIZES_H

#include "system.h"

typedef struct { int rank, element_bytes; const int64_t *shape; } sized_tensor;

static size_t bytes_of(const int64_t *shape, int rank, int element_bytes) {
    return rank ? *shape * bytes_of(shape + 1, rank - 1, element_bytes) : (size_t)element_bytes;
}

/* `tensors` has `each` for every size, the inputs first. -1 if no size has room. */
static int smallest_fitting_size(const sized_tensor *tensors, int sizes, int each, const int64_t *const *shapes, int inputs) {
    int best = -1;
    size_t least = SIZE_MAX;
    for (int size = 0; size < sizes; size++, tensors += each) {
        size_t bytes = 0;
        int fits = 1;
        for (int input = 0; input < inputs; input++) {
            const sized_tensor *tensor = &tensors[input];
            for (int axis = 0; axis < tensor->rank; axis++) fits &= shapes[input][axis] >= 0 && shapes[input][axis] <= tensor->shape[axis];
            bytes += bytes_of(tensor->shape, tensor->rank, tensor->element_bytes);
        }
        if (fits && bytes < least) best = size, least = bytes;
    }
    return best;
}

static void copy_into_corner(char *target, const int64_t *whole, const char *source, const int64_t *part, int rank, int element_bytes) {
    if (rank == 1) {
        __builtin_memcpy(target, source, *part * element_bytes);
        return;
    }
    size_t target_step = bytes_of(whole + 1, rank - 1, element_bytes), source_step = bytes_of(part + 1, rank - 1, element_bytes);
    for (int64_t index = 0; index < *part; index++)
        copy_into_corner(target + index * target_step, whole + 1, source + index * source_step, part + 1, rank - 1, element_bytes);
}

/* The input itself if it has the tensor's shape. Or else a copy in `room`, with zeros at the end of each axis. */
static const void *padded_input(const sized_tensor *tensor, const void *input, const int64_t *shape, char **room) {
    size_t bytes = bytes_of(tensor->shape, tensor->rank, tensor->element_bytes);
    if (bytes_of(shape, tensor->rank, tensor->element_bytes) == bytes) return input;
    char *copy = __builtin_memset(*room, 0, bytes);
    copy_into_corner(copy, tensor->shape, input, shape, tensor->rank, tensor->element_bytes);
    *room += (bytes + 63) / 64 * 64;
    return copy;
}

#endif
