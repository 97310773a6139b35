/* Finds out whether a short run is quicker with the other threads or without them.
 *
 * That depends on how far apart the cores are, on what else they do, and on whether the threads have fallen asleep
 * since the last run. So both ways are timed in use, again and again. They give the same bits. */
#ifndef STUDIO_TRIALS_H
#define STUDIO_TRIALS_H

enum { TRIAL_RUNS = 7, RUNS_IN_A_CYCLE = 512 };
#define LONGEST_DOUBTFUL_SECONDS 1e-3
/* Threads that take less than this share of one thread's time clearly help, and no run is slowed to make sure. */
#define CLEAR_GAIN 0.75

/* A cycle starts with a trial of each way, and the quicker has the rest of it. Starts zeroed. */
typedef struct {
    int run, alone;
    double seconds[TRIAL_RUNS], shared_seconds, alone_seconds;
} trials;

static inline int trials_want_time(const trials *self) { return self->run < 2 * TRIAL_RUNS; }

static double trials_median(double *seconds) {
    for (int sorted = 1; sorted < TRIAL_RUNS; sorted++)
        for (int at = sorted; at > 0 && seconds[at] < seconds[at - 1]; at--) {
            double shorter = seconds[at];
            seconds[at] = seconds[at - 1];
            seconds[at - 1] = shorter;
        }
    return seconds[TRIAL_RUNS / 2];
}

static void trials_count_run(trials *self, double seconds) {
    self->seconds[self->run++ % TRIAL_RUNS] = seconds;
    if (self->run == TRIAL_RUNS) {
        self->shared_seconds = trials_median(self->seconds);
        self->alone = self->shared_seconds < LONGEST_DOUBTFUL_SECONDS &&
                      self->shared_seconds > CLEAR_GAIN * self->alone_seconds;
    } else if (self->run == 2 * TRIAL_RUNS && self->alone) {
        self->alone_seconds = trials_median(self->seconds);
        self->alone = self->alone_seconds < self->shared_seconds;
    } else if (self->run == RUNS_IN_A_CYCLE) {
        self->run = self->alone = 0;
    }
}

#endif
