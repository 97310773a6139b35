/* The native methods of a library's Java class. Each checks the sizes that C would take on trust.
 * A function that gives null or 0 has thrown an exception. */
#include "../library_calls.h"
#include "../system.h"
#include "jni.h"

#define METHOD static __attribute__((unused))

enum { NO_MEMORY = 2, BAD_INDEX = 5, BAD_IMAGE = 9, NO_SUCH_BOX = 10 };

static void *thrown(java_env env, const char *exception, const char *message) {
    java_object kind = find_class(exception);
    if (kind) throw_new(kind, message);
    return NULL;
}

static void *refused(java_env env, const char *message) { return thrown(env, "java/lang/IllegalArgumentException", message); }

static int succeeded(java_env env, int status) {
    if (status == BAD_INDEX || status == BAD_IMAGE || status == NO_SUCH_BOX) refused(env, library.meaning(status));
    else if (status) thrown(env, "java/lang/IllegalStateException", library.meaning(status));
    return !status;
}

static java_id field_of(java_env env, java_object object, const char *name, const char *descriptor) {
    java_object kind = class_of(object);
    java_id field = find_field(kind, name, descriptor);
    delete_reference(kind);
    return field;
}

#define FIELD(object, name, descriptor) object, field_of(env, object, name, descriptor)

static void *handle_of(java_env env, java_object self) {
    void *model = (void *)(intptr_t)get_long_field(FIELD(self, "handle", "J"));
    return model ? model : thrown(env, "java/lang/IllegalStateException", "The model is closed.");
}

METHOD void _java_open(java_env env, java_object self, int32_t threads) {
    void *model;
    if (succeeded(env, library.open(threads, &model))) set_long_field(FIELD(self, "handle", "J"), (intptr_t)model);
}

METHOD void _java_close(java_env env, java_object self) {
    library.close((void *)(intptr_t)get_long_field(FIELD(self, "handle", "J")));
    set_long_field(FIELD(self, "handle", "J"), 0);
}

static int take_buffers(java_env env, java_object buffers, int count, const size_t *bytes, void **addresses) {
    if (!buffers || array_length(buffers) != count) return !!refused(env, "Give one buffer for each input, and one for each output.");
    for (int index = 0; index < count; index++) {
        java_object buffer = get_array_object(buffers, index);
        if (!buffer || !(addresses[index] = buffer_address(buffer)) || (size_t)buffer_capacity(buffer) < bytes[index])
            return !!refused(env, "Each buffer must be direct, and have its tensor's bytes, such as INPUT0_BYTES.");
        delete_reference(buffer);
    }
    return 1;
}

METHOD void _java_run(java_env env, java_object self, java_object inputs, java_object outputs) {
    void *model = handle_of(env, self), *addresses[TENSOR_COUNT], **results = addresses + library.input_count;
    if (model && take_buffers(env, inputs, library.input_count, library.tensor_bytes, addresses) &&
        take_buffers(env, outputs, library.output_count, library.tensor_bytes + library.input_count, results))
        succeeded(env, library.run(model, (const void *const *)addresses, results));
}

/* A new array of numbers, and its elements to fill. */
typedef struct { int type; java_object array; void *elements; } open_array;

static open_array start_array(java_env env, int type, int length) {
    java_object array = new_array(type, length);
    return (open_array){type, array, array ? get_elements(type, array) : NULL};
}

static java_object finish_array(java_env env, open_array filled, int status) {
    release_elements(filled.type, filled.array, filled.elements, WRITE_BACK);
    return succeeded(env, status) ? filled.array : NULL;
}

/* Java decodes the name itself, since JNI's own strings are not quite UTF-8. */
METHOD java_object _java_name_class(java_env env, java_object unused, int32_t label) {
    char numbered[20] = "class ", *end = numbered + 6;
    const char *name = library.class_name(label);
    if (!name) {
        uint32_t number = label < 0 ? (*end++ = '-', -(uint32_t)label) : (uint32_t)label;
        for (uint32_t rest = number; rest > 9; rest /= 10) end++;
        do *end-- = (char)('0' + number % 10); while (number /= 10);
        return new_ascii_string(numbered);
    }
    int length = 0;
    while (name[length]) length++;
    open_array bytes = start_array(env, JAVA_BYTE, length);
    if (!bytes.elements) return NULL;
    __builtin_memcpy(bytes.elements, name, length);
    java_value given[] = {{finish_array(env, bytes, 0)}, {new_ascii_string("UTF-8")}};
    java_object kind = given[1].object ? find_class("java/lang/String") : NULL;
    java_object text = kind ? new_object(kind, find_method(kind, "<init>", "([BLjava/lang/String;)V"), given) : NULL;
    delete_reference(kind), delete_reference(given[0].object), delete_reference(given[1].object);
    return text;
}

/* A class is the first two members of a box, so `found` is a list of either. */
static java_object results_of(java_env env, const void *found, size_t each_bytes, int count) {
    java_object kind = find_class(RESULT_CLASS), results = kind ? new_object_array(count, kind, NULL) : NULL;
    for (int index = 0; results && index < count; index++) {
        found_box box;
        __builtin_memcpy(&box, (const char *)found + index * each_bytes, each_bytes);
        java_object result = allocate_object(kind), name = result ? _java_name_class(env, NULL, box.label) : NULL;
        if (!name) return NULL;
        set_int_field(FIELD(result, "label", "I"), box.label);
        set_object_field(FIELD(result, "name", "Ljava/lang/String;"), name);
        set_float_field(FIELD(result, "score", "F"), box.score);
        if (each_bytes == sizeof box) {
            set_float_field(FIELD(result, "left", "F"), box.left);
            set_float_field(FIELD(result, "top", "F"), box.top);
            set_float_field(FIELD(result, "right", "F"), box.right);
            set_float_field(FIELD(result, "bottom", "F"), box.bottom);
        }
        set_array_object(results, index, result);
        delete_reference(result), delete_reference(name);
    }
    return results;
}

/* The tasks. `setting` is a count or a score. */
typedef java_object task(java_env env, void *model, const picture *image, double setting);

METHOD java_object classify(java_env env, void *model, const picture *image, double setting) {
    if (setting < 1) return refused(env, "Ask for one class or more.");
    int count = setting < library.class_count ? (int)setting : library.class_count;
    found_class *best = malloc(count * sizeof *best);
    int status = best ? library.classify(model, image, best, count) : NO_MEMORY;
    java_object results = succeeded(env, status) ? results_of(env, best, sizeof *best, count) : NULL;
    free(best);
    return results;
}

METHOD java_object detect(java_env env, void *model, const picture *image, double setting) {
    found_box *boxes = malloc(library.max_boxes * sizeof *boxes);
    int count = 0, status = boxes ? library.detect(model, image, (float)setting, boxes, library.max_boxes, &count) : NO_MEMORY;
    java_object results = succeeded(env, status) ? results_of(env, boxes, sizeof *boxes, count) : NULL;
    free(boxes);
    return results;
}

METHOD java_object segment(java_env env, void *model, const picture *image, double setting) {
    open_array labels = start_array(env, JAVA_INT, image->width * image->height);
    return labels.elements ? finish_array(env, labels, library.segment(model, image, labels.elements)) : NULL;
}

static int64_t bytes_read(const picture *image) {
    int rows = image->height + (image->format > GREY ? (image->height + 1) / 2 : 0);
    return (int64_t)(rows - 1) * image->stride + row_bytes(image);
}

/* `type` is that of the array of pixels, or 0 for a direct buffer. */
static java_object answer(java_env env, java_object self, task *work, int type, java_object pixels, picture image, double setting) {
    void *model = handle_of(env, self);
    if (!model || !succeeded(env, is_valid_picture(&image) ? 0 : BAD_IMAGE)) return NULL;
    int64_t bytes = !pixels ? 0 : type ? (int64_t)array_length(pixels) * (type == JAVA_INT ? 4 : 1) : buffer_capacity(pixels);
    if (bytes < bytes_read(&image)) return refused(env, "The pixels are too few for that size, or their buffer is not direct.");
    set_int_field(FIELD(self, "width", "I"), image.width);
    set_int_field(FIELD(self, "height", "I"), image.height);
    void *elements = type ? get_elements(type, pixels) : buffer_address(pixels);
    if (!elements) return NULL;
    image.pixels = elements;
    java_object result = work(env, model, &image, setting);
    if (type) release_elements(type, pixels, elements, DISCARD);
    return result;
}

/* A Bitmap's ints of ARGB lie in memory as BGRA. */
#define TASK_METHODS(work, setting, ...) \
    METHOD java_object _java_##work##_colours(java_env env, java_object self, java_object pixels, int32_t width, \
                                              int32_t height, ##__VA_ARGS__) { \
        return answer(env, self, work, JAVA_INT, pixels, (picture){NULL, width, height, (int)(4u * width), BGRA}, setting); \
    } \
    LAID_OUT_METHOD(work##_bytes, work, JAVA_BYTE, setting, ##__VA_ARGS__) \
    LAID_OUT_METHOD(work##_buffer, work, 0, setting, ##__VA_ARGS__)
#define LAID_OUT_METHOD(name, work, type, setting, ...) \
    METHOD java_object _java_##name(java_env env, java_object self, java_object pixels, int32_t width, int32_t height, \
                                    int32_t stride, int32_t format, ##__VA_ARGS__) { \
        return answer(env, self, work, type, pixels, (picture){NULL, width, height, stride, format}, setting); \
    }

TASK_METHODS(classify, count, int32_t count)
TASK_METHODS(detect, least_score, float least_score)
TASK_METHODS(segment, 0)

METHOD java_object _java_keypoints(java_env env, java_object self, int32_t box) {
    void *model = handle_of(env, self);
    open_array points = model ? start_array(env, JAVA_FLOAT, 3 * library.keypoint_count) : (open_array){0};
    return points.elements ? finish_array(env, points, library.keypoints(model, box, points.elements)) : NULL;
}

METHOD java_object _java_mask(java_env env, java_object self, int32_t box) {
    int area = get_int_field(FIELD(self, "width", "I")) * get_int_field(FIELD(self, "height", "I"));
    void *model = handle_of(env, self);
    open_array mask = model ? start_array(env, JAVA_BYTE, area) : (open_array){0};
    return mask.elements ? finish_array(env, mask, library.mask(model, box, mask.elements)) : NULL;
}

/* An app that has the library without its class, and calls it from C, loads it all the same. */
static int32_t register_methods(java_vm vm, const char *class_name, const java_method *methods, int count) {
    java_env env;
    if (get_env(vm, &env)) return JNI_FAILED;
    java_object kind = find_class(class_name);
    if (!kind) clear_exception();
    return kind && register_natives(kind, methods, count) ? JNI_FAILED : JNI_VERSION;
}
