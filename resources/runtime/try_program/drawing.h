/* Draws answers on a photo. */

enum { BLACK = 0, WHITE = 0xFFFFFF, MAX_CAPTION = 80 };

static int larger(int left, int right) { return left > right ? left : right; }
static int smaller(int left, int right) { return left < right ? left : right; }
static unsigned class_colour(int label) { return style.colours[label % style.colour_count]; }
static int line_width(const photo *image) { return larger((larger(image->width, image->height) + 160) / 320, 1); }

static void blend(photo *image, int x, int y, unsigned colour, int alpha) {
    if (x < 0 || y < 0 || x >= image->width || y >= image->height) return;
    unsigned char *pixel = image->pixels + 3 * ((size_t)y * image->width + x);
    for (int at = 0; at < 3; at++) pixel[at] = ((colour >> (16 - 8 * at) & 255) * alpha + pixel[at] * (255 - alpha) + 127) / 255;
}

static void fill(photo *image, int left, int top, int width, int height, unsigned colour) {
    for (int y = top; y < top + height; y++)
        for (int x = left; x < left + width; x++) blend(image, x, y, colour, 255);
}

/* Negative labels, and those under `first`, leave their pixel as it is. */
static void tint(photo *image, const int *labels, int first) {
    for (int y = 0; y < image->height; y++)
        for (int x = 0; x < image->width; x++, labels++)
            if (*labels >= first) blend(image, x, y, class_colour(*labels), style.tint_alpha);
}

static void draw_frame(photo *image, const found_box *box) {
    int unit = line_width(image), left = (int)box->left, top = (int)box->top;
    int width = (int)box->right - left + 1, height = (int)box->bottom - top + 1;
    for (int far = 0; far < 2; far++) {
        fill(image, left, top + far * (height - unit), width, unit, class_colour(box->label));
        fill(image, left + far * (width - unit), top, unit, height, class_colour(box->label));
    }
}

static void draw_dot(photo *image, float x, float y, float radius, unsigned colour) {
    for (int row = (int)(y - radius); row <= y + radius; row++)
        for (int column = (int)(x - radius); column <= x + radius; column++)
            if ((column - x) * (column - x) + (row - y) * (row - y) <= radius * radius) blend(image, column, row, colour, 255);
}

static int is_seen(const photo *image, found_point point) {
    return point.score >= style.seen_keypoint && fabsf(point.x) + fabsf(point.y) < 4.f * (image->width + image->height);
}

/* Seventeen are taken for COCO's joints, and get their limbs. */
static void draw_keypoints(photo *image, const found_point *points, int count) {
    int unit = line_width(image);
    for (int limb = 0; count == 17 && limb < style.limb_count; limb++) {
        found_point start = points[style.limbs[limb][0]], end = points[style.limbs[limb][1]];
        if (!is_seen(image, start) || !is_seen(image, end)) continue;
        int steps = (int)(fabsf(end.x - start.x) + fabsf(end.y - start.y)) + 1;
        for (int step = 0; step <= steps; step++)
            draw_dot(image, start.x + (end.x - start.x) * step / steps, start.y + (end.y - start.y) * step / steps,
                     unit / 2.f + 0.25f, class_colour(style.limbs[limb][2]));
    }
    for (int index = 0; index < count; index++) {
        if (!is_seen(image, points[index])) continue;
        draw_dot(image, points[index].x, points[index].y, 1.5f * unit + 1.5f, WHITE);
        draw_dot(image, points[index].x, points[index].y, 1.5f * unit + 0.5f, class_colour(index));
    }
}

static int caption_height(const photo *image) { return larger(9 * line_width(image), 14); }

/* How much of a pixel the lettering covers, from 0 to 255, by four samples each way. */
static int coverage(const lettering *piece, int x, int y, float scale) {
    int total = 0;
    for (int sample = 0; sample < 16; sample++) {
        int column = (int)((x + (sample % 4 + 0.5f) / 4) / scale), row = (int)((y + (sample / 4 + 0.5f) / 4) / scale);
        char digit = column < piece->width && row < style.line_height ? piece->pixels[row * piece->width + column] : '0';
        total += digit <= '9' ? digit - '0' : digit - 'a' + 10;
    }
    return total * 17 / 16;
}

/* Returns how many pieces spell the caption. A name that no font had the letters for is drawn as its number. */
static int spell_caption(int label, float score, const lettering **pieces) {
    char text[MAX_CAPTION + 32];
    const char *name = library.class_name(label);
    int count = 0;
    if (label >= 0 && label < style.name_count && style.names[label].pixels) {
        pieces[count++] = &style.names[label];
        name = "";
    }
    for (const char *letter = name; name && *letter; letter++)
        if (*letter < ' ' || *letter > '~') name = NULL;
    if (name) sprintf(text, "%.*s %.0f%%", MAX_CAPTION, name, 100 * score);
    else sprintf(text, "class %d %.0f%%", label, 100 * score);
    for (const char *letter = text; *letter; letter++) pieces[count++] = &style.letters[*letter - ' '];
    return count;
}

static void draw_caption(photo *image, int left, int top, int label, float score) {
    const lettering *pieces[MAX_CAPTION + 32];
    int count = spell_caption(label, score, pieces), height = caption_height(image), unit = line_width(image);
    float scale = (float)height / style.line_height, width = 2.f * unit;
    for (int at = 0; at < count; at++) width += pieces[at]->advance * scale;
    left = larger(smaller(left, image->width - (int)width), 0);
    top = larger(top, 0);
    fill(image, left, top, (int)width + 1, height, class_colour(label));
    float pen = (float)(left + unit);
    for (int at = 0; at < count; pen += pieces[at++]->advance * scale)
        for (int y = 0; y < height; y++)
            for (int x = 0; x < pieces[at]->width * scale; x++)
                blend(image, (int)(pen + 0.5f) + x, top + y, BLACK, coverage(pieces[at], x, y, scale));
}
