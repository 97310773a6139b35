/* caller INPUT_COUNT SIZE...: runs the model on standard input. Every buffer ends where readable memory ends. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int net_open(int threads, void **model);
int net_run(void *model, void **inputs, void **outputs);
void net_close(void *model);

enum { PAGE = 1 << 16 };

static void *guarded(size_t size) {
    size_t usable = (size / PAGE + 1) * PAGE;
    char *start = mmap(NULL, usable + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start + usable, PAGE, PROT_NONE);
    return start + usable - size;
}

int main(int count, char **words) {
    int inputs = atoi(words[1]), total = count - 2;
    void *model, **buffers = malloc(total * sizeof *buffers);
    for (int index = 0; index < total; index++) {
        size_t size = atol(words[index + 2]);
        buffers[index] = guarded(size);
        if (index < inputs && fread(buffers[index], 1, size, stdin) != size) return 100;
    }
    int failure = net_open(2, &model);
    if (failure || (failure = net_run(model, buffers, buffers + inputs))) return failure;
    net_close(model);
    for (int index = inputs; index < total; index++) fwrite(buffers[index], 1, atol(words[index + 2]), stdout);
    return 0;
}
