/* What a built library needs from the system: memory, threads and a clock.
 * The functions are declared here, so that it compiles for a system whose headers are not at hand. */
#ifndef STUDIO_SYSTEM_H
#define STUDIO_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

void *malloc(size_t size);
void free(void *block);

/* Larger than any system's own mutex or condition. */
typedef struct { uint64_t opaque[16]; } system_object;
typedef struct { system_object mutex, condition; } system_signal;
typedef uintptr_t system_thread;

#ifdef _WIN32

#define STUDIO_EXPORT __declspec(dllexport)
#define STUDIO_LOCAL
#define THREAD_RESULT unsigned long
#define IMPORT __declspec(dllimport)

IMPORT void *CreateThread(void *, size_t, unsigned long (*)(void *), void *, unsigned long, unsigned long *);
IMPORT unsigned long WaitForSingleObject(void *, unsigned long);
IMPORT int CloseHandle(void *);
IMPORT int SwitchToThread(void);
IMPORT void InitializeSRWLock(void *);
IMPORT void AcquireSRWLockExclusive(void *);
IMPORT void ReleaseSRWLockExclusive(void *);
IMPORT void InitializeConditionVariable(void *);
IMPORT int SleepConditionVariableSRW(void *, void *, unsigned long, unsigned long);
IMPORT void WakeAllConditionVariable(void *);
IMPORT int QueryPerformanceCounter(int64_t *);
IMPORT int QueryPerformanceFrequency(int64_t *);
IMPORT unsigned long GetActiveProcessorCount(unsigned short);

#define FOREVER 0xFFFFFFFFul

static inline int thread_start(system_thread *thread, THREAD_RESULT (*function)(void *), void *argument) {
    *thread = (system_thread)CreateThread(NULL, 0, function, argument, 0, NULL);
    return *thread == 0;
}
static inline void thread_join(system_thread thread) {
    WaitForSingleObject((void *)thread, FOREVER);
    CloseHandle((void *)thread);
}
static inline void thread_yield(void) { SwitchToThread(); }

static inline void signal_open(system_signal *signal) {
    InitializeSRWLock(&signal->mutex);
    InitializeConditionVariable(&signal->condition);
}
static inline void signal_close(system_signal *signal) { (void)signal; }
static inline void signal_lock(system_signal *signal) { AcquireSRWLockExclusive(&signal->mutex); }
static inline void signal_unlock(system_signal *signal) { ReleaseSRWLockExclusive(&signal->mutex); }
static inline void signal_wake(system_signal *signal) { WakeAllConditionVariable(&signal->condition); }
static inline void signal_wait(system_signal *signal) {
    SleepConditionVariableSRW(&signal->condition, &signal->mutex, FOREVER, 0);
}

static inline double system_seconds(void) {
    int64_t count, frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    return (double)count / (double)frequency;
}
static inline int system_cores(void) { return (int)GetActiveProcessorCount(0); }
static inline int process_id(void) { return 0; } /* only a fork would change it */

#elif defined(__wasm__)

/* One thread: a browser gives more only to pages that are served with special headers. */
#define STUDIO_EXPORT __attribute__((visibility("default")))
#define STUDIO_LOCAL __attribute__((visibility("hidden")))
#define THREAD_RESULT void *

static inline int thread_start(system_thread *thread, THREAD_RESULT (*function)(void *), void *argument) { return 1; }
static inline void thread_join(system_thread thread) {}
static inline void thread_yield(void) {}
static inline void signal_open(system_signal *signal) {}
static inline void signal_close(system_signal *signal) {}
static inline void signal_lock(system_signal *signal) {}
static inline void signal_unlock(system_signal *signal) {}
static inline void signal_wake(system_signal *signal) {}
static inline void signal_wait(system_signal *signal) {}
__attribute__((import_module("env"), import_name("seconds"))) double system_seconds(void);
static inline int system_cores(void) { return 1; }
static inline int process_id(void) { return 0; }

#else

#define STUDIO_EXPORT __attribute__((visibility("default")))
#define STUDIO_LOCAL __attribute__((visibility("hidden")))
#define THREAD_RESULT void *

/* Named apart from the system's own declarations, which a compiler may know and which differ in their types. */
#ifdef __APPLE__
#define SYMBOL(name) __asm__("_" #name)
#else
#define SYMBOL(name) __asm__(#name)
#endif
int posix_thread_create(system_thread *, const void *, void *(*)(void *), void *) SYMBOL(pthread_create);
int posix_thread_join(system_thread, void **) SYMBOL(pthread_join);
int posix_yield(void) SYMBOL(sched_yield);
int posix_mutex_init(void *, const void *) SYMBOL(pthread_mutex_init);
int posix_mutex_destroy(void *) SYMBOL(pthread_mutex_destroy);
int posix_mutex_lock(void *) SYMBOL(pthread_mutex_lock);
int posix_mutex_unlock(void *) SYMBOL(pthread_mutex_unlock);
int posix_condition_init(void *, const void *) SYMBOL(pthread_cond_init);
int posix_condition_destroy(void *) SYMBOL(pthread_cond_destroy);
int posix_condition_wait(void *, void *) SYMBOL(pthread_cond_wait);
int posix_condition_broadcast(void *) SYMBOL(pthread_cond_broadcast);
int posix_clock(int, long *) SYMBOL(clock_gettime);
long posix_sysconf(int) SYMBOL(sysconf);
int process_id(void) SYMBOL(getpid);

#if defined(__QNX__)
enum { MONOTONIC_CLOCK = 2, ONLINE_PROCESSORS = 91 };
#elif defined(__APPLE__)
enum { MONOTONIC_CLOCK = 6, ONLINE_PROCESSORS = 58 };
#else
#define STUDIO_LINUX
enum { MONOTONIC_CLOCK = 1 };
int linux_getaffinity(int, size_t, uint64_t *) SYMBOL(sched_getaffinity);
int linux_madvise(void *, size_t, int) SYMBOL(madvise);
unsigned long linux_getauxval(unsigned long) SYMBOL(getauxval);
#endif

static inline int thread_start(system_thread *thread, THREAD_RESULT (*function)(void *), void *argument) {
    *thread = 0;
    return posix_thread_create(thread, NULL, function, argument);
}
static inline void thread_join(system_thread thread) { posix_thread_join(thread, NULL); }
static inline void thread_yield(void) { posix_yield(); }

static inline void signal_open(system_signal *signal) {
    posix_mutex_init(&signal->mutex, NULL);
    posix_condition_init(&signal->condition, NULL);
}
static inline void signal_close(system_signal *signal) {
    posix_condition_destroy(&signal->condition);
    posix_mutex_destroy(&signal->mutex);
}
static inline void signal_lock(system_signal *signal) { posix_mutex_lock(&signal->mutex); }
static inline void signal_unlock(system_signal *signal) { posix_mutex_unlock(&signal->mutex); }
static inline void signal_wake(system_signal *signal) { posix_condition_broadcast(&signal->condition); }
static inline void signal_wait(system_signal *signal) { posix_condition_wait(&signal->condition, &signal->mutex); }

static inline double system_seconds(void) {
    long time[2] = {0, 0};
    posix_clock(MONOTONIC_CLOCK, time);
    return (double)time[0] + (double)time[1] * 1e-9;
}

/* The cores that this process may use. */
static inline int system_cores(void) {
#ifdef STUDIO_LINUX
    uint64_t allowed[16] = {0};
    int count = 0;
    linux_getaffinity(0, sizeof allowed, allowed);
    for (int core = 0; core < 16 * 64; core++) count += (int)(allowed[core / 64] >> (core % 64) & 1);
    return count;
#else
    return (int)posix_sysconf(ONLINE_PROCESSORS);
#endif
}

#endif

/* A lock that needs no setting up, for what happens only on opening and closing. */
static inline void lock_briefly(char *lock) {
    while (__atomic_test_and_set(lock, __ATOMIC_ACQUIRE)) thread_yield();
}
static inline void unlock(char *lock) { __atomic_clear(lock, __ATOMIC_RELEASE); }

/* Every handle starts with this. The picture functions keep their state in it, and closing the handle closes that. */
typedef struct { void *state; void (*close)(void *state); } attachment;

/* Zeroed memory at a cache line's start. `*block` is what to free. */
static inline char *system_allocate(size_t size, void **block) {
    size_t alignment = 64;
#ifdef STUDIO_LINUX
    enum { HUGE_PAGE = 2 << 20, USE_HUGE_PAGES = 14 };
    if (size >= HUGE_PAGE / 2) {
        alignment = HUGE_PAGE;
        size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    }
#endif
    *block = malloc(size + alignment);
    if (!*block) return NULL;
    char *start = (char *)*block + (alignment - (uintptr_t)*block % alignment);
#ifdef STUDIO_LINUX
    if (alignment == HUGE_PAGE) linux_madvise(start, size, USE_HUGE_PAGES);
#endif
    return __builtin_memset(start, 0, size);
}

#endif
