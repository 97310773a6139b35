/* What the ready program knows of a library. The functions that its task has no use for are null. */
#include <stddef.h>

typedef struct { const unsigned char *pixels; int width, height, stride, format; } picture;
typedef struct { int label; float score; } found_class;
typedef struct { int label; float score, left, top, right, bottom; } found_box;
typedef struct { float x, y, score; } found_point;

typedef struct {
    const char *program;
    int (*open)(int threads, void **model);
    void (*close)(void *model);
    const char *(*class_name)(int label);
    const char *(*meaning)(int status);
    const void *(*last_tensor)(void *model, int index);
    const size_t *tensor_bytes;
    int tensor_count, keypoint_count, has_background;
    float least_score, seen_keypoint;
    int (*classify)(void *model, const picture *, found_class *best, int count);
    int (*detect)(void *model, const picture *, float least_score, found_box *boxes, int capacity, int *count);
    int (*keypoints)(void *model, int box, found_point *points);
    int (*mask)(void *model, int box, unsigned char *mask);
    int (*segment)(void *model, const picture *, int *labels);
} library_calls;

/* As Model Studio draws. A glyph is `glyph_width` by `glyph_height` hexadecimal digits, for ASCII from the space on. */
typedef struct {
    const unsigned *colours;
    int colour_count, tint_alpha;
    const int (*limbs)[3]; /* two joints and a colour */
    int limb_count, glyph_width, glyph_height;
    const char *const *glyphs;
    const int *advances;
} drawing_style;

extern const library_calls library;
extern const drawing_style style;
