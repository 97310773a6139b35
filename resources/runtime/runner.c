/* Runs a built library on a board or a phone, for the Model Studio at the other end of its input and output.
 *
 * It is the same for every model, and needs no system headers. A request is a command's number and its arguments, and
 * an answer starts with the library's status. Numbers have 64 bits; texts and buffers come after their length. */
#include "system.h"

long posix_read(int, void *, size_t) SYMBOL(read);
long posix_write(int, const void *, size_t) SYMBOL(write);
int posix_open(const char *, int, ...) SYMBOL(open);
int posix_close(int) SYMBOL(close);
int posix_duplicate(int) SYMBOL(dup);
int posix_duplicate_to(int, int) SYMBOL(dup2);
unsigned posix_alarm(unsigned) SYMBOL(alarm);
void posix_exit(int) SYMBOL(_exit);
void *posix_load(const char *, int) SYMBOL(dlopen);
void *posix_find(void *, const char *) SYMBOL(dlsym);
char *posix_load_error(void) SYMBOL(dlerror);

enum { OPEN = 1, RUN, TIME, PROFILE, LAYER };
enum { BAD_REQUEST = 70, NO_MEMORY, NOT_LOADED };
enum { LOAD_NOW = 2, MAX_FILE_BYTES = 4096 };
/* A pulled cable closes nothing, so the runner ends when it has heard nothing for this long. */
enum { IDLE_SECONDS = 20 };

typedef struct { int count; size_t *bytes; void **data; } buffers;

static int answers; /* the real standard output; what a driver prints goes to standard error */
static struct {
    void *handle;
    int size, kernels;
    buffers inputs, outputs;
    int (*run)(void *, void **, void **), (*run_size)(void *, int, void **, void **);
    int (*profile)(void *, void **, void **, double *), (*layer)(void *, int, void *);
} model;

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes + 1);
    if (!memory) posix_exit(NO_MEMORY);
    return memory;
}

static size_t length_of(const char *text) {
    size_t length = 0;
    while (text && text[length]) length++;
    return length;
}

static void take(void *data, size_t bytes) {
    for (long done; bytes; bytes -= (size_t)done, data = (char *)data + done) {
        posix_alarm(IDLE_SECONDS);
        if ((done = posix_read(0, data, bytes)) <= 0) posix_exit(0);
    }
    posix_alarm(0);
}

static void give(const void *data, size_t bytes) {
    for (long done; bytes; bytes -= (size_t)done, data = (const char *)data + done) {
        posix_alarm(IDLE_SECONDS);
        if ((done = posix_write(answers, data, bytes < 65536 ? bytes : 65536)) <= 0) posix_exit(0);
    }
    posix_alarm(0);
}

static int64_t take_number(void) {
    int64_t number;
    take(&number, sizeof number);
    return number;
}

static void give_number(int64_t number) { give(&number, sizeof number); }

static char *take_text(void) {
    size_t length = (size_t)take_number();
    char *text = allocate(length);
    take(text, length);
    text[length] = 0;
    return text;
}

static void give_text(const char *text, size_t length) {
    give_number((int64_t)length);
    give(text, length);
}

static buffers take_buffers(void) {
    int count = (int)take_number();
    buffers made = {count, allocate(count * sizeof(size_t)), allocate(count * sizeof(void *))};
    for (int at = 0; at < count; at++) made.data[at] = allocate(made.bytes[at] = (size_t)take_number());
    return made;
}

static void open_model(void) {
    void *library = posix_load(take_text(), LOAD_NOW);
    if (!library) {
        const char *cause = posix_load_error();
        posix_write(2, cause, length_of(cause));
        posix_exit(NOT_LOADED);
    }
    int (*open)(int, void **) = posix_find(library, take_text());
    const char *(*device)(void *) = posix_find(library, take_text());
    model.run = posix_find(library, take_text());
    model.run_size = posix_find(library, take_text());
    model.profile = posix_find(library, take_text());
    model.layer = posix_find(library, take_text());
    int threads = (int)take_number();
    model.size = (int)take_number();
    model.kernels = (int)take_number();
    model.inputs = take_buffers();
    model.outputs = take_buffers();
    if (!open || !model.run || !model.profile) posix_exit(NOT_LOADED);
    int status = open(threads, &model.handle);
    give_number(status);
    const char *name = device && !status ? device(model.handle) : "";
    if (!status) give_text(name, length_of(name));
}

static int run_once(void) {
    if (model.size) return model.run_size(model.handle, model.size, model.inputs.data, model.outputs.data);
    return model.run(model.handle, model.inputs.data, model.outputs.data);
}

static void run(void) {
    for (int at = 0; at < model.inputs.count; at++) take(model.inputs.data[at], model.inputs.bytes[at]);
    int status = run_once();
    give_number(status);
    for (int at = 0; !status && at < model.outputs.count; at++) give(model.outputs.data[at], model.outputs.bytes[at]);
}

/* Runs the last inputs again and again, and gives a row of times for each run. It reads the sensors' files straight
 * after, since a clock drops as soon as the cores are idle. */
static void time_runs(int each_kernel) {
    double seconds = (double)take_number() * 1e-6;
    int max_runs = (int)take_number(), file_count = (int)take_number(), runs = 0, status;
    char **paths = allocate(file_count * sizeof *paths), *texts = allocate(file_count * (size_t)MAX_FILE_BYTES);
    long *lengths = allocate(file_count * sizeof *lengths);
    for (int at = 0; at < file_count; at++) paths[at] = take_text();
    size_t width = each_kernel ? (size_t)model.kernels : 1;
    double *rows = allocate(max_runs * width * sizeof *rows), begun = system_seconds(), ended;
    do {
        double *row = rows + runs++ * width, start = system_seconds();
        status = each_kernel ? model.profile(model.handle, model.inputs.data, model.outputs.data, row) : run_once();
        ended = system_seconds();
        if (!each_kernel) *row = ended - start;
    } while (!status && runs < max_runs && ended - begun < seconds);
    for (int at = 0; at < file_count; at++) {
        int file = posix_open(paths[at], 0);
        lengths[at] = file < 0 ? 0 : posix_read(file, texts + at * MAX_FILE_BYTES, MAX_FILE_BYTES);
        if (file >= 0) posix_close(file);
        free(paths[at]);
    }
    give_number(status);
    if (!status) give_number(runs), give(rows, runs * width * sizeof *rows);
    for (int at = 0; !status && at < file_count; at++)
        give_text(texts + at * MAX_FILE_BYTES, lengths[at] > 0 ? (size_t)lengths[at] : 0);
    free(rows), free(lengths), free(texts), free(paths);
}

static void give_layer(void) {
    int index = (int)take_number();
    size_t bytes = (size_t)take_number();
    void *values = allocate(bytes);
    int status = model.layer(model.handle, index, values);
    give_number(status);
    if (!status) give(values, bytes);
    free(values);
}

static void serve(void) {
    answers = posix_duplicate(1);
    posix_duplicate_to(2, 1);
    for (;;) {
        switch (take_number()) {
        case OPEN: open_model(); break;
        case RUN: run(); break;
        case TIME: time_runs(0); break;
        case PROFILE: time_runs(1); break;
        case LAYER: give_layer(); break;
        default: posix_exit(BAD_REQUEST);
        }
    }
}

#if defined(STUDIO_PRELOADED)

/* Where no program can be linked without the system's kit, this is a library, and takes over one of its programs. */
__attribute__((constructor)) STUDIO_EXPORT void studio_start(void) { serve(); }

#elif defined(__ANDROID__)

/* A shared library that names its loader and has an entry point is a program to Android. */
__attribute__((used, section(".interp"))) static const char loader[] = "/system/bin/linker64";
void bionic_start(void *stack, void *unused, void (*main)(void), void *destructors) SYMBOL(__libc_init);

__attribute__((used)) static void start(void *stack) {
    static void *no_destructors[8];
    bionic_start(stack, NULL, serve, no_destructors);
}
#ifdef __aarch64__
__asm__(".text; .global _start; _start: mov x0, sp; bl start");
#else
__asm__(".text; .global _start; _start: mov %rsp, %rdi; call start");
#endif

#else

int main(void) { serve(); }

#endif
