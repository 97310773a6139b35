/* What a build tells the ready program, beside the library's functions. */
#include "../library_calls.h"

/* A letter or a whole name, as `width` by `line_height` hexadecimal digits. */
typedef struct {
    int width, advance;
    const char *pixels;
} lettering;

/* As Model Studio draws. */
typedef struct {
    int has_background;
    float least_score, seen_keypoint;
    const unsigned *colours;
    int colour_count, tint_alpha;
    const int (*limbs)[3]; /* two joints and a colour */
    int limb_count, line_height, name_count;
    const lettering *letters; /* ASCII, from the space on */
    const lettering *names;   /* by class; only those that need other letters have pixels */
} drawing_style;

extern const char program_name[];
extern const drawing_style style;
