/* Asks the library about one photo, prints its answer, and draws it. */

static void check(int status) {
    if (status) fail("The library gave the error code %d. %s", status, library.meaning(status));
}

/* The build's check reads what is recorded: the size, its tensors, and then the answers as the library gave them. */
static void record(const settings *asked, const void *data, size_t bytes) {
    if (asked->record) fwrite(data, 1, bytes, asked->record);
}

static void record_tensors(const settings *asked, void *model) {
    int size = library.last_size ? library.last_size(model) : 0, count = 1 + library.output_count;
    record(asked, &size, sizeof size);
    for (int index = 0; index < count; index++)
        record(asked, library.last_tensor(model, index), library.tensor_bytes[size * count + index]);
}

static void print_score(int label, float score) {
    const char *name = library.class_name(label);
    printf("%5.1f%%  ", 100 * score);
    if (!name) printf("class %d", label);
    for (; name && *name; name++) putchar((unsigned char)*name < ' ' ? ' ' : *name);
}

static picture picture_of(const photo *image) {
    return (picture){image->pixels, image->width, image->height, 3 * image->width, 0};
}

static void show_ranking(photo *image, const found_class *best, int count) {
    for (int rank = 0; rank < count && best[rank].label >= 0; rank++) {
        print_score(best[rank].label, best[rank].score);
        putchar('\n');
        if (rank < SHOWN_CLASSES) draw_caption(image, 0, rank * caption_height(image), best[rank].label, best[rank].score);
    }
}

static void classify(const settings *asked, void *model, photo *image) {
    int count = asked->most ? asked->most : SHOWN_CLASSES;
    picture given = picture_of(image);
    found_class *best = allocate(count * sizeof *best);
    check(library.classify(model, &given, best, count));
    record_tensors(asked, model);
    record(asked, best, count * sizeof *best);
    show_ranking(image, best, count);
    free(best);
}

static int by_falling_score(const void *left, const void *right) {
    float difference = ((const found_class *)right)->score - ((const found_class *)left)->score;
    return (difference > 0) - (difference < 0);
}

/* Shows each class's share of the pixels. */
static void segment(const settings *asked, void *model, photo *image) {
    size_t area = (size_t)image->width * image->height, seen = 0;
    int *labels = allocate(area * sizeof *labels), classes = 1, found = 0;
    picture given = picture_of(image);
    check(library.segment(model, &given, labels));
    record_tensors(asked, model);
    record(asked, labels, area * sizeof *labels);
    for (size_t at = 0; at < area; at++) classes = larger(classes, labels[at] + 1);
    size_t *counts = allocate(classes * sizeof *counts);
    found_class *shares = allocate(classes * sizeof *shares);
    for (size_t at = 0; at < area; at++)
        if (labels[at] >= 0) counts[labels[at]]++, seen++;
    for (int label = 0; label < classes; label++)
        if (counts[label]) shares[found++] = (found_class){label, (float)counts[label] / seen};
    qsort(shares, found, sizeof *shares, by_falling_score);
    tint(image, labels, style.has_background);
    show_ranking(image, shares, smaller(found, asked->most ? asked->most : SHOWN_CLASSES));
    free(shares), free(counts), free(labels);
}

static void show_masks(const settings *asked, void *model, photo *image, const found_box *boxes, int count) {
    size_t area = (size_t)image->width * image->height;
    int *labels = memset(allocate(area * sizeof *labels), -1, area * sizeof *labels);
    unsigned char *mask = allocate(area);
    for (int box = 0; box < count; box++) {
        check(library.mask(model, box, mask));
        record(asked, mask, area);
        for (size_t at = 0; at < area; at++)
            if (mask[at] && labels[at] < 0) labels[at] = boxes[box].label;
    }
    tint(image, labels, 0);
    free(mask), free(labels);
}

static void show_keypoints(const settings *asked, void *model, photo *image, int count) {
    found_point *points = allocate(library.keypoint_count * sizeof *points);
    for (int box = 0; box < count; box++) {
        check(library.keypoints(model, box, points));
        record(asked, points, library.keypoint_count * sizeof *points);
        draw_keypoints(image, points, library.keypoint_count);
    }
    free(points);
}

static void detect(const settings *asked, void *model, photo *image) {
    int capacity = asked->most ? asked->most : MAX_ANSWERS, count;
    picture given = picture_of(image);
    found_box *boxes = allocate(capacity * sizeof *boxes);
    check(library.detect(model, &given, asked->least_score, boxes, capacity, &count));
    record_tensors(asked, model);
    record(asked, &count, sizeof count);
    record(asked, boxes, count * sizeof *boxes);
    for (const found_box *box = boxes; box < boxes + count; box++) {
        print_score(box->label, box->score);
        printf("  from (%.0f, %.0f) to (%.0f, %.0f)\n", box->left, box->top, box->right, box->bottom);
    }
    if (!count) printf("Nothing was found with a score of %.0f%% or more.\n", 100 * asked->least_score);
    if (library.mask) show_masks(asked, model, image, boxes, count);
    if (library.keypoints) show_keypoints(asked, model, image, count);
    for (int box = count; box--;) draw_frame(image, &boxes[box]);
    for (int box = count; box--;)
        draw_caption(image, (int)boxes[box].left, (int)boxes[box].top - caption_height(image), boxes[box].label, boxes[box].score);
    free(boxes);
}
