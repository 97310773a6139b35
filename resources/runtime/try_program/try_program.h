/* What a build tells the ready program, beside the library's functions. */
#include "../library_calls.h"

/* As Model Studio draws. A glyph is `glyph_width` by `glyph_height` hexadecimal digits, for ASCII from the space on. */
typedef struct {
    int has_background;
    float least_score, seen_keypoint;
    const unsigned *colours;
    int colour_count, tint_alpha;
    const int (*limbs)[3]; /* two joints and a colour */
    int limb_count, glyph_width, glyph_height;
    const char *const *glyphs;
    const int *advances;
} drawing_style;

extern const char program_name[];
extern const drawing_style style;
