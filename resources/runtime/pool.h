/* Threads that share the tasks of one kernel at a time, and sleep when there is none.
 *
 * Each thread starts on its own range, which keeps data in its cache from kernel to kernel, and then steals from the
 * others'. So a thread that is asleep or has lost its core holds nobody up. */
#ifndef STUDIO_POOL_H
#define STUDIO_POOL_H

#include "system.h"
#ifdef STUDIO_LINUX
#include "cgroups.h"
#endif
#if defined(STUDIO_LINUX) && (defined(__aarch64__) || defined(__arm__))
#define STUDIO_BIG_AND_LITTLE
#include "big_cores.h"
#endif

enum { MAX_THREADS = 64, SPINS_BEFORE_YIELD = 256, SPINS_BEFORE_SLEEP = 16384 };

typedef int (*pool_work)(const void *context, int thread, int64_t begin, int64_t end);

typedef struct {
    _Alignas(64) uint64_t range; /* the next task in the low half, the end in the high half */
    struct pool *pool;
    system_thread thread;
} pool_worker;

typedef struct pool {
    pool_worker workers[MAX_THREADS];
    int size, started, process;
    uint64_t cores; /* those that its own threads keep to; 0 for any. The caller's thread is left as it is. */
    /* Read only by a thread that holds unfinished tasks, so they cannot change under it. */
    pool_work work;
    const void *context;
    _Alignas(64) uint32_t round;
    int sleepers, closing;
    _Alignas(64) int64_t unfinished;
    int failure;
    system_signal signal;
} pool;

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_add_fetch(&(place), amount, __ATOMIC_SEQ_CST)

static inline void pool_pause(unsigned spins) {
    if (spins % SPINS_BEFORE_YIELD == SPINS_BEFORE_YIELD - 1) thread_yield();
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void pool_do_tasks(pool *self, int thread) {
    int64_t finished = 0;
    for (int step = 0; step < self->size; step++) {
        uint64_t *range = &self->workers[(thread + step) % self->size].range;
        uint64_t seen = LOAD(*range);
        while ((uint32_t)seen < seen >> 32) {
            int64_t begin = (uint32_t)seen, count = ((int64_t)(seen >> 32) - begin + 1) / 2;
            if (!__atomic_compare_exchange_n(range, &seen, seen + count, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) continue;
            int failure = self->work(self->context, thread, begin, begin + count);
            if (failure) STORE(self->failure, failure);
            finished += count;
            seen = LOAD(*range);
        }
    }
    if (finished) ADD(self->unfinished, -finished);
}

static void pool_await_round(pool *self, uint32_t last) {
    for (unsigned spins = 0; spins < SPINS_BEFORE_SLEEP; spins++) {
        if (LOAD(self->round) != last) return;
        pool_pause(spins);
    }
    signal_lock(&self->signal);
    ADD(self->sleepers, 1);
    while (LOAD(self->round) == last) signal_wait(&self->signal);
    ADD(self->sleepers, -1);
    signal_unlock(&self->signal);
}

/* A forked child has none of the threads, and must not touch what they were waiting on. It does every task itself. */
static int pool_has_threads(const pool *self) { return process_id() == self->process; }

static void pool_start_round(pool *self) {
    ADD(self->round, 1);
    if (!LOAD(self->sleepers) || !pool_has_threads(self)) return;
    signal_lock(&self->signal);
    signal_wake(&self->signal);
    signal_unlock(&self->signal);
}

static THREAD_RESULT pool_worker_main(void *argument) {
    pool_worker *worker = argument;
    pool *self = worker->pool;
#ifdef STUDIO_BIG_AND_LITTLE
    if (self->cores) linux_setaffinity(0, sizeof self->cores, &self->cores);
#endif
    for (;;) {
        uint32_t round = LOAD(self->round);
        if (LOAD(self->closing)) return 0;
        pool_do_tasks(self, (int)(worker - self->workers));
        pool_await_round(self, round);
    }
}

/* Does tasks 0 to `tasks`, with the caller as thread 0. Gives a task's failure, or 0. */
static int pool_run(pool *self, pool_work work, const void *context, int64_t tasks) {
    self->work = work;
    self->context = context;
    STORE(self->failure, 0);
    STORE(self->unfinished, tasks);
    for (int thread = 0; thread < self->size; thread++) {
        uint64_t begin = tasks * thread / self->size, end = tasks * (thread + 1) / self->size;
        STORE(self->workers[thread].range, end << 32 | begin);
    }
    pool_start_round(self);
    pool_do_tasks(self, 0);
    for (unsigned spins = 0; LOAD(self->unfinished); spins++) pool_pause(spins);
    return LOAD(self->failure);
}

static int pool_usual_size(void) {
    int cores = system_cores();
#ifdef STUDIO_BIG_AND_LITTLE
    int big = count_cores(big_cores());
    if (big) cores = big;
#endif
#ifdef STUDIO_LINUX
    int quota = cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    if (quota < cores) return quota;
#endif
    return cores;
}

/* The pool must be zeroed before, and closed after even if this fails. */
static int pool_open(pool *self, int size) {
    self->size = size;
    self->process = process_id();
#ifdef STUDIO_BIG_AND_LITTLE
    uint64_t big = size > 1 ? big_cores() : 0;
    self->cores = size <= count_cores(big) ? big : 0;
#endif
    signal_open(&self->signal);
    for (self->started = 1; self->started < size; self->started++) {
        pool_worker *worker = &self->workers[self->started];
        worker->pool = self;
        if (thread_start(&worker->thread, pool_worker_main, worker)) return 1;
    }
    return 0;
}

static void pool_close(pool *self) {
    if (!pool_has_threads(self)) return;
    STORE(self->closing, 1);
    pool_start_round(self);
    for (int thread = 1; thread < self->started; thread++) thread_join(self->workers[thread].thread);
    signal_close(&self->signal);
}

#endif
