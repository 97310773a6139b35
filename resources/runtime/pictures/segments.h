/* A class for every pixel, as `ClassMap.in_image` in studio/core/tasks gives it: the scores are interpolated. */

/* A map of one channel scores the foreground, against a `threshold` for the background. */
static float class_score(const session *self, float threshold, int label, int place) {
    const picture_spec *spec = self->spec;
    size_t places = (size_t)spec->map_size[0] * spec->map_size[1];
    if (spec->holds_class_numbers) return self->classes[place] == label;
    if (spec->channels == 1) return label ? element(self, spec->scores, place) : threshold;
    return element(self, spec->scores, spec->channels_last ? (size_t)place * spec->channels + label : label * places + place);
}

static float foreground_threshold(const session *self, int places) {
    const float slack = 0.02f; /* quantization moves probabilities a little */
    for (int place = 0; self->spec->channels == 1 && self->spec->activation && place < places; place++) {
        float score = element(self, self->spec->scores, place);
        if (!(score >= -slack && score <= 1 + slack)) return 0;
    }
    return 0.5f;
}

/* Finds the best class at each place, and lists after them the classes that are the best anywhere. Gives their number. */
static int find_classes(const session *self, float threshold, int places) {
    int *classes = self->classes, *listed = classes + places, count = larger(self->spec->channels, 2), found = 0;
    if (self->spec->holds_class_numbers) {
        for (int place = 0; place < places; place++)
            classes[place] = (int)clamped(element(self, self->spec->scores, place), -1, 0x1p24f);
        return 0;
    }
    for (int label = 0; label < count; label++) {
        listed[label] = 0;
        for (int place = 0; place < places; place++) {
            float score = class_score(self, threshold, label, place);
            if (label && !(score > self->plane[place])) continue;
            self->plane[place] = score;
            classes[place] = label;
        }
    }
    for (int place = 0; place < places; place++) listed[classes[place]] = 1;
    for (int label = 0; label < count; label++)
        if (listed[label]) listed[found++] = label;
    return found;
}

static int class_between(const session *self, float threshold, const corners *around, const int *listed, int count) {
    int nearby[4], best = -1;
    float highest = -__builtin_inff();
    for (int corner = 0; corner < 4; corner++) nearby[corner] = self->classes[around->place[corner]];
    if (nearby[0] == nearby[1] && nearby[0] == nearby[2] && nearby[0] == nearby[3]) return nearby[0];
    for (int index = 0; index < (count ? count : 4); index++) {
        int label = count ? listed[index] : nearby[index];
        float score = 0;
        for (int corner = 0; corner < 4; corner++)
            score += around->share[corner] * class_score(self, threshold, label, around->place[corner]);
        if (score < highest || (score == highest && label > best)) continue;
        highest = score;
        best = label;
    }
    return best;
}

int _studio_segment(const picture_spec *spec, void *model, const picture *image, int *labels) {
    int failure = labels ? run_on(spec, model, image) : NULL_ARGUMENT;
    if (failure) return failure;
    const session *self = session_of(model);
    spec = self->spec;
    int places = spec->map_size[0] * spec->map_size[1];
    float threshold = foreground_threshold(self, places);
    int count = find_classes(self, threshold, places);
    for (int y = 0; y < image->height; y++) {
        neighbours across, down;
        int is_inside = find_in_map(self, 1, y, &down);
        for (int x = 0; x < image->width; x++, labels++) {
            *labels = -1;
            if (!is_inside || !find_in_map(self, 0, x, &across)) continue;
            corners around = corners_of(across, down, spec->map_size[0]);
            *labels = class_between(self, threshold, &around, self->classes + places, count);
        }
    }
    return 0;
}
