/* Finds out whether a short run is quicker with the other threads or without them.
 *
 * That depends on how far apart the cores are, on what else they do, and on whether the threads have fallen asleep
 * since the last run. So both ways are timed in use, again and again. They give the same bits. */
#ifndef STUDIO_THREAD_TUNING_H
#define STUDIO_THREAD_TUNING_H

enum { TIMED_RUNS = 7, RUNS_PER_CYCLE = 512 };
#define MAX_SERIAL_SECONDS 1e-3
/* Threads that take less than this share of one thread's time clearly help, and no run is slowed to make sure. */
#define CLEAR_GAIN 0.75

/* A cycle starts by timing each way, and the quicker is used for the rest of it. Starts zeroed. */
typedef struct {
    int run, serial;
    double seconds[TIMED_RUNS], parallel_seconds, serial_seconds;
} thread_tuner;

static inline int tuner_needs_time(const thread_tuner *self) { return self->run < 2 * TIMED_RUNS; }

static double tuner_median(double *seconds) {
    for (int sorted = 1; sorted < TIMED_RUNS; sorted++)
        for (int at = sorted; at > 0 && seconds[at] < seconds[at - 1]; at--) {
            double shorter = seconds[at];
            seconds[at] = seconds[at - 1];
            seconds[at - 1] = shorter;
        }
    return seconds[TIMED_RUNS / 2];
}

static void tuner_record_run(thread_tuner *self, double seconds) {
    self->seconds[self->run++ % TIMED_RUNS] = seconds;
    if (self->run == TIMED_RUNS) {
        self->parallel_seconds = tuner_median(self->seconds);
        self->serial = self->parallel_seconds < MAX_SERIAL_SECONDS &&
                      self->parallel_seconds > CLEAR_GAIN * self->serial_seconds;
    } else if (self->run == 2 * TIMED_RUNS && self->serial) {
        self->serial_seconds = tuner_median(self->seconds);
        self->serial = self->serial_seconds < self->parallel_seconds;
    } else if (self->run == RUNS_PER_CYCLE) {
        self->run = self->serial = 0;
    }
}

#endif
