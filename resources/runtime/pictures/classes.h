/* A classifier's best classes, as `Classification.predict` in studio/core/tasks gives them. */

static float probability(int activation, float score, float highest, float total) {
    if (activation == NO_ACTIVATION) return clamped(score, 0, 1);
    return activation == SIGMOID ? 1 / (1 + __builtin_expf(-score)) : __builtin_expf(score - highest) / total;
}

int _studio_classify(const picture_spec *spec, void *model, const picture *image, found_class *best, int count) {
    int failure = best && count > 0 ? run_on(spec, model, image) : NULL_ARGUMENT;
    if (failure) return failure;
    const session *self = session_of(model);
    spec = self->spec;
    int classes = spec->channels, activation = spec->activation, listed = 0;
    float *scores = self->plane, total = 0;
    for (int label = 0; label < classes; label++) scores[label] = element(self, spec->scores, label);
    if (classes == 1) { /* the score of the second of two classes */
        scores[1] = probability(activation ? SIGMOID : NO_ACTIVATION, scores[0], 0, 0);
        scores[0] = 1 - scores[1];
        classes = 2;
        activation = NO_ACTIVATION;
    }
    for (int label = 0; label < classes; label++) {
        int rank = listed;
        for (; rank > 0 && scores[label] > best[rank - 1].score; rank--)
            if (rank < count) best[rank] = best[rank - 1];
        if (rank < count) best[rank] = (found_class){label, scores[label]};
        listed += listed < count;
    }
    float highest = best[0].score;
    for (int label = 0; activation == SOFTMAX && label < classes; label++) total += __builtin_expf(scores[label] - highest);
    for (int rank = 0; rank < listed; rank++) best[rank].score = probability(activation, best[rank].score, highest, total);
    for (int rank = listed; rank < count; rank++) best[rank] = (found_class){-1, 0};
    return 0;
}
