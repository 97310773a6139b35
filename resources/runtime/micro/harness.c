/* Runs a microcontroller's library for the build's check: in qemu, which lends it files, or on this computer.
 *
 * It reads the arena from arena.bin, and writes to results.bin the arena after the run, and then 64-bit numbers: the
 * status, the bytes of stack used, the timer's ticks for the run, and those for each step. The steps take a second run,
 * which is made only if the last byte of arena.bin is zero. */
#include <stddef.h>
#include <stdint.h>

int RUN(void *arena);
int STEP(void *arena, int step);

static struct { _Alignas(16) char arena[ARENA_BYTES]; uint64_t status, stack, ticks[1 + STEP_COUNT]; } results;

#if __STDC_HOSTED__
#include <stdio.h>

int main(void) {
    FILE *in = fopen("arena.bin", "rb"), *out = fopen("results.bin", "wb");
    if (!in || !out || !fread(results.arena, ARENA_BYTES, 1, in)) return 1;
    results.status = RUN(results.arena);
    return !fwrite(&results, sizeof results, 1, out) || fclose(out);
}

#else

enum { OPEN = 1, CLOSE = 2, WRITE = 5, READ = 6, EXIT = 0x20, READING = 1, WRITING = 5, STACK_WORDS = 16384, UNUSED = 0x5AFE57AC };
static _Alignas(16) volatile uint32_t stack[STACK_WORDS] __attribute__((used));

static long host_call(long number, long first, long second, long third) {
    volatile long arguments[] = {first, second, third};
#ifdef __riscv
    register long result __asm__("a0") = number, block __asm__("a1") = (long)arguments;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\nslli x0, x0, 31\nebreak\nsrai x0, x0, 7\n.option pop" : "+r"(result) : "r"(block) : "memory");
#else
    register long result __asm__("r0") = number, block __asm__("r1") = (long)arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(result) : "r"(block) : "memory");
#endif
    return result;
}

static void leave(int status) { host_call(EXIT, 0x20026, status, 0); }
static __attribute__((used, aligned(4))) void fault(void) { leave(3); }

#define TRANSFER(call, name, mode, data, bytes) do { \
    long file = host_call(OPEN, (long)name, mode, sizeof name - 1); \
    if (file < 0 || host_call(call, file, (long)(data), bytes)) leave(1); \
    host_call(CLOSE, file, 0, 0); \
} while (0)

#ifdef __riscv
static uint64_t now(void) {
    uint32_t low, high, again;
    do __asm__ volatile("csrr %0, minstreth\ncsrr %1, minstret\ncsrr %2, minstreth" : "=r"(high), "=r"(low), "=r"(again));
    while (high != again);
    return (uint64_t)high << 32 | low;
}
#else
#define SYSTICK ((volatile uint32_t *)0xE000E010)
static volatile uint32_t laps;
static void count_lap(void) { laps++; }

static uint64_t now(void) {
    uint32_t before, left;
    do before = laps, left = SYSTICK[2];
    while (before != laps);
    return (uint64_t)before << 24 | (-left & 0xFFFFFF);
}
#endif

static __attribute__((used)) void start(void) {
#ifdef __arm__
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* switches on the FPU and Helium */
    __asm__ volatile("isb");
#endif
    SYSTICK[1] = 0xFFFFFF, SYSTICK[2] = 0, SYSTICK[0] = 7;
#endif
    TRANSFER(READ, "arena.bin", READING, results.arena, ARENA_BYTES);
    for (int step = 0; step < STEP_COUNT && !results.arena[ARENA_BYTES - 1]; step++) {
        uint64_t before = now();
        STEP(results.arena, step);
        results.ticks[1 + step] = now() - before;
    }
    TRANSFER(READ, "arena.bin", READING, results.arena, ARENA_BYTES);
    volatile uint32_t *top, *deepest = stack;
#ifdef __riscv
    __asm__ volatile("mv %0, sp" : "=r"(top));
#else
    __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
    for (volatile uint32_t *at = stack; at < top; at++) *at = UNUSED;
    uint64_t before = now();
    results.status = RUN(results.arena);
    results.ticks[0] = now() - before;
    while (deepest < top && *deepest == UNUSED) deepest++;
    results.stack = 4 * (top - deepest);
    TRANSFER(WRITE, "results.bin", WRITING, &results, sizeof results);
    leave(0);
}

#ifdef __riscv
__asm__(".section .boot, \"ax\"\nla sp, stack + 65536\nla t0, fault\ncsrw mtvec, t0\ntail start\n.text");
#else
__attribute__((section(".boot"), used)) static const volatile void *const vectors[16] = {stack + STACK_WORDS, start, [2 ... 14] = fault, count_lap};
#endif

#endif
