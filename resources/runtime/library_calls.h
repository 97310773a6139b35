/* A library as code sees it that is the same for every model. The functions that it does not have are null. */
#ifndef STUDIO_LIBRARY_CALLS_H
#define STUDIO_LIBRARY_CALLS_H

#include <stddef.h>

#include "picture_types.h"

typedef struct {
    int (*open)(int threads, void **model);
    int (*run)(void *model, const void *const *inputs, void *const *outputs);
    void (*close)(void *model);
    const char *(*meaning)(int status);
    const size_t *tensor_bytes; /* for each size, of the inputs and then of the outputs */
    int input_count, output_count, class_count, max_boxes, keypoint_count;
    const char *(*class_name)(int label);
    const void *(*last_tensor)(void *model, int index);
    int (*last_size)(void *model);
    int (*classify)(void *model, const picture *, found_class *best, int count);
    int (*detect)(void *model, const picture *, float least_score, found_box *boxes, int capacity, int *count);
    int (*keypoints)(void *model, int box, found_point *points);
    int (*mask)(void *model, int box, unsigned char *mask);
    int (*segment)(void *model, const picture *, int *labels);
} library_calls;

extern const library_calls library;

#endif
