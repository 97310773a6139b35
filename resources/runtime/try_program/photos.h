/* Reads and writes photos, with stb if it is at hand. Binary PPM files need no library. */

#ifdef STUDIO_STB
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_NO_THREAD_LOCALS
#define STBI_MAX_DIMENSIONS MAX_SIDE
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>
#define STBI_WRITE_NO_STDIO
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>
#define READ_FORMATS "JPEG, PNG, BMP or PPM"
#define ANSWER_SUFFIX ".answer.jpg"
static const char *const photo_suffixes[] = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".ppm", NULL};
#else
#define READ_FORMATS "PPM"
#define ANSWER_SUFFIX ".answer.ppm"
static const char *const photo_suffixes[] = {".ppm", NULL};
#endif

typedef struct { unsigned char *pixels; int width, height; } photo; /* RGB, with no gaps between the rows */

static const char *const UNREADABLE = "It is damaged, or is not a " READ_FORMATS " file.";
static const char *const TOO_LARGE = "It has over 178 million pixels, or a side over 32,768. Use a smaller copy.";

static int is_too_large(int width, int height) {
    return width > MAX_SIDE || height > MAX_SIDE || (double)width * height > MAX_PIXELS;
}

/* A number of a PPM's header, after any spaces and comments; -1 if there is none. */
static int read_ppm_number(const unsigned char **at, const unsigned char *end) {
    int number = -1;
    for (int is_comment = 0; *at < end && (is_comment || isspace(**at) || **at == '#'); ++*at)
        is_comment = **at == '#' || (is_comment && **at != '\n');
    for (; *at < end && isdigit(**at) && number < 10 * MAX_SIDE; ++*at) number = (number < 0 ? 0 : number * 10) + **at - '0';
    return number;
}

static const char *decode_ppm(const unsigned char *file, size_t size, photo *result) {
    const unsigned char *at = file + 2, *end = file + size;
    int width = read_ppm_number(&at, end), height = read_ppm_number(&at, end), white = read_ppm_number(&at, end);
    if (is_too_large(width, height)) return TOO_LARGE;
    size_t bytes = (size_t)3 * width * height;
    if (width < 1 || height < 1 || white != 255 || (size_t)(end - at) <= bytes) return UNREADABLE;
    *result = (photo){memcpy(allocate(bytes), at + 1, bytes), width, height};
    return NULL;
}

#ifdef STUDIO_STB

static size_t read_number(const unsigned char *bytes, int count, int is_little_endian) {
    size_t number = 0;
    for (int at = 0; at < count; at++) number = number << 8 | bytes[is_little_endian ? count - 1 - at : at];
    return number;
}

/* A JPEG's EXIF orientation, from 1 to 8. Phones store a photo as their sensor lies. */
static int orientation_of(const unsigned char *file, size_t size) {
    enum { EXIF_MARKER = 0xE1, IMAGE_MARKER = 0xDA, ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12 };
    for (size_t at = 2, length; file[0] == 0xFF && at + 4 <= size && file[at + 1] != IMAGE_MARKER; at += 2 + length) {
        length = read_number(file + at + 2, 2, 0);
        if (file[at + 1] != EXIF_MARKER || length < 16 || at + 2 + length > size || memcmp(file + at + 4, "Exif", 5)) continue;
        const unsigned char *tiff = file + at + 10;
        int is_little = tiff[0] == 'I';
        size_t bytes = length - 8, entry = read_number(tiff + 4, 4, is_little) + 2;
        size_t count = entry <= bytes ? read_number(tiff + entry - 2, 2, is_little) : 0;
        for (; count && entry + ENTRY_BYTES <= bytes; count--, entry += ENTRY_BYTES)
            if (read_number(tiff + entry, 2, is_little) == ORIENTATION_TAG) return (int)read_number(tiff + entry + 8, 2, is_little);
    }
    return 1;
}

/* Turns the photo upright, and makes what is transparent white. */
static const char *decode(const unsigned char *file, size_t size, photo *result) {
    int width, height, channels, turn = orientation_of(file, size);
    if (!stbi_info_from_memory(file, (int)size, &width, &height, &channels)) return UNREADABLE;
    if (is_too_large(width, height)) return TOO_LARGE;
    unsigned char *stored = stbi_load_from_memory(file, (int)size, &width, &height, &channels, 4);
    if (!stored) return UNREADABLE;
    int swaps = turn >= 5 && turn <= 8, mirrors = turn == 2 || turn == 3 || turn == 7 || turn == 8;
    int flips = turn == 3 || turn == 4 || turn == 6 || turn == 7;
    *result = (photo){allocate((size_t)3 * width * height), swaps ? height : width, swaps ? width : height};
    unsigned char *target = result->pixels;
    for (int y = 0; y < result->height; y++)
        for (int x = 0; x < result->width; x++) {
            size_t column = swaps ? y : x, row = swaps ? x : y;
            const unsigned char *source = stored + 4 * ((flips ? height - 1 - row : row) * width + (mirrors ? width - 1 - column : column));
            for (int colour = 0; colour < 3; colour++) *target++ = 255 - ((255 - source[colour]) * source[3] + 127) / 255;
        }
    stbi_image_free(stored);
    return NULL;
}

static void write_bytes(void *file, void *bytes, int count) { fwrite(bytes, 1, count, file); }

static void encode(const photo *image, FILE *file) {
    stbi_write_jpg_to_func(write_bytes, file, image->width, image->height, 3, image->pixels, 92);
}

#else

static const char *decode(const unsigned char *file, size_t size, photo *result) { return UNREADABLE; }

static void encode(const photo *image, FILE *file) {
    fprintf(file, "P6\n%d %d\n255\n", image->width, image->height);
    fwrite(image->pixels, 3, (size_t)image->width * image->height, file);
}

#endif

/* These two give what went wrong, or null. */

static const char *read_photo(const char *path, photo *result) {
    struct stat facts;
    if (stat(path, &facts)) return strerror(errno);
    if (facts.st_size > MAX_FILE_BYTES) return "It is over 1 GB. Use a smaller copy.";
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    unsigned char *bytes = allocate(facts.st_size);
    size_t size = fread(bytes, 1, facts.st_size, file);
    fclose(file);
    const char *fault = size < 2 ? UNREADABLE : (memcmp(bytes, "P6", 2) ? decode : decode_ppm)(bytes, size, result);
    free(bytes);
    return fault;
}

static const char *write_photo(const char *path, const photo *image) {
    FILE *file = fopen(path, "wb");
    if (!file) return strerror(errno);
    encode(image, file);
    if (!(ferror(file) | fclose(file))) return NULL;
    remove(path);
    return "The disk may be full.";
}
