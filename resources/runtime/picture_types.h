/* The types of the picture functions. A library's header has the same, under its own names. */
#ifndef STUDIO_PICTURE_TYPES_H
#define STUDIO_PICTURE_TYPES_H

enum { RGB, BGR, RGBA, BGRA, GREY, NV12, NV21, NV12_FULL_RANGE, NV21_FULL_RANGE, FORMATS };
#define MAX_SIDE 32768

typedef struct { const unsigned char *pixels; int width, height, stride, format; } picture;
typedef struct { int label; float score; } found_class;
typedef struct { int label; float score, left, top, right, bottom; } found_box;
typedef struct { float x, y, score; } found_point;

static inline int bytes_per_pixel(int format) { return format <= BGR ? 3 : format <= BGRA ? 4 : 1; }

/* The bytes of a row that are read. In a camera's frame, two pixels share two bytes of colour. */
static inline int row_bytes(const picture *image) {
    return image->width * bytes_per_pixel(image->format) + (image->format > GREY && image->width % 2);
}

static inline int is_valid_picture(const picture *image) {
    if (image->format < 0 || image->format >= FORMATS) return 0;
    if (image->width < 1 || image->height < 1 || image->width > MAX_SIDE || image->height > MAX_SIDE) return 0;
    return image->stride >= row_bytes(image);
}

#endif
