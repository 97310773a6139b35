/* Uses nothing but a library's header. Two threads each open, run and close handles of their own.
 * It reads two inputs from standard input, and writes their outputs. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "net.h"

typedef struct {
    net_input0_t input[NET_INPUT0_LENGTH];
    net_output0_t output[NET_OUTPUT0_LENGTH];
    int failure;
} Task;

static void *work(void *argument) {
    Task *task = argument;
    net_output0_t again[NET_OUTPUT0_LENGTH];
    const void *inputs[] = {task->input};
    void *first[] = {task->output}, *later[] = {again};
    net_model *model;
    if ((task->failure = net_open(2, &model))) return NULL;
    task->failure = net_run(model, inputs, first);
    for (int run = 0; run < 10; run++)
        if (net_run(model, inputs, later) || memcmp(again, task->output, sizeof again)) task->failure = 20;
    net_close(model);
    return NULL;
}

int main(void) {
    static Task tasks[2];
    for (int index = 0; index < 2; index++)
        if (!fread(tasks[index].input, NET_INPUT0_BYTES, 1, stdin)) return 21;
    mallopt(M_ARENA_MAX, 1);
    int in_use = 0;
    for (int round = 0; round < 12; round++) {
        pthread_t threads[2];
        for (int index = 0; index < 2; index++) pthread_create(&threads[index], NULL, work, &tasks[index]);
        for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
        for (int index = 0; index < 2; index++)
            if (tasks[index].failure) return tasks[index].failure;
        if (round == 1) in_use = mallinfo().uordblks + mallinfo().hblkhd;
    }
    /* The C library itself keeps a few hundred bytes with each thread stack that it caches. */
    if (mallinfo().uordblks + mallinfo().hblkhd > in_use + 2048) return 22;
    for (int index = 0; index < 2; index++) fwrite(tasks[index].output, NET_OUTPUT0_BYTES, 1, stdout);
    return 0;
}
