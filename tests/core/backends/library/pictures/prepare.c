/* The runtime's preprocessing alone, for any record, with a model that does nothing. */
#include "pictures/pictures.h"

static int run_nothing(void *model, const void *const *inputs, void *const *outputs) { return 0; }

/* Each image is prepared in turn by one handle. The input of the last is copied out. */
STUDIO_EXPORT int prepare(const resize_spec *resize, const input_spec *input, int type, size_t bytes,
                          const picture *images, int count, void *out) {
    tensor_spec tensors[] = {{type, bytes, 1, 0}, {FLOAT32, 8, 1, 0}};
    picture_spec spec = {0, NULL, *resize, *input, run_nothing, 1, tensors, .scores = 1, .channels = 2, .map_size = {2, 1}};
    attachment handle = {0};
    found_class best;
    int status = 0;
    for (int at = 0; at < count && !status; at++) status = _studio_classify(&spec, &handle, images + at, &best, 1);
    if (!status) __builtin_memcpy(out, _studio_tensor(&handle, 0), bytes);
    if (handle.state) handle.close(handle.state);
    return status;
}
