/* The big cores of an Arm processor that also has little ones. Every kernel would wait for its slowest thread. */
#ifndef STUDIO_BIG_CORES_H
#define STUDIO_BIG_CORES_H

#include "cgroups.h"

int linux_setaffinity(int, size_t, const uint64_t *) SYMBOL(sched_setaffinity);

enum { LITTLE_BELOW_PERCENT = 85 }; /* of the fastest core's speed */

/* The scheduler's own measure or, on old kernels, the highest clock. 0 if neither is known. */
static int64_t core_speed(const char *root, int core) {
    char path[MAX_TEXT], text[MAX_TEXT], *last = path + MAX_TEXT - 1, *at;
    const char digits[] = {(char)('0' + core / 10), (char)('0' + core % 10), 0};
    char *end = append_text(append_text(append_text(path, last, root), last, "/cpu"), last, digits + (core < 10));
    append_text(end, last, "/cpu_capacity");
    if (!*(at = read_text(path, text))) {
        append_text(end, last, "/cpufreq/cpuinfo_max_freq");
        at = read_text(path, text);
    }
    return take_number(&at);
}

/* A bit for each of the `allowed` cores but the slowest kind. 0 if none of them is little. */
static uint64_t big_cores_among(uint64_t allowed, const char *root) {
    int64_t slowest = INT64_MAX, fastest = 0;
    uint64_t little = 0;
    for (int core = 0; core < 64; core++) {
        if (!(allowed >> core & 1)) continue;
        int64_t speed = core_speed(root, core);
        if (!speed) return 0;
        if (speed < slowest) slowest = speed, little = 0;
        if (speed == slowest) little |= (uint64_t)1 << core;
        if (speed > fastest) fastest = speed;
    }
    return fastest && slowest * 100 < fastest * LITTLE_BELOW_PERCENT ? allowed & ~little : 0;
}

static inline uint64_t big_cores(void) {
    uint64_t allowed = 0; /* with more than 64 cores the call fails, and none counts as little */
    linux_getaffinity(0, sizeof allowed, &allowed);
    return big_cores_among(allowed, "/sys/devices/system/cpu");
}

static inline int count_cores(uint64_t cores) {
    int count = 0;
    for (; cores; cores &= cores - 1) count++;
    return count;
}

#endif
