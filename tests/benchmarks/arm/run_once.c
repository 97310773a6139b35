/* Runs a model of one float input and output once, with one thread, between two calls of getppid.
 *   run_once LIBRARY OUTPUT_BYTES N C H W
 *   run_once ONNX_RUNTIME OUTPUT_BYTES N C H W MODEL INPUT OUTPUT
 * The input comes on standard input, and the output goes to standard output. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Places in ONNX Runtime's table of functions, which only ever grows at its end. */
enum { CREATE_ENV = 3, CREATE_SESSION = 7, RUN = 9, CREATE_OPTIONS = 10, SET_THREADS = 24, WRAP_TENSOR = 49, GET_DATA = 51, CPU_MEMORY = 69 };
#define CALL(place, ...) if (((void *(*)())api[place])(__VA_ARGS__)) exit(place)

static void *run_onnx_runtime(void *library, char **names, void *input, size_t bytes, int64_t *shape) {
    void **base = ((void **(*)(void))dlsym(library, "OrtGetApiBase"))();
    void **api = ((void **(*)(int))base[0])(16), *env, *options, *session, *memory, *fed, *result = NULL, *output;
    CALL(CREATE_ENV, 3, "count", &env);
    CALL(CREATE_OPTIONS, &options);
    CALL(SET_THREADS, options, 1);
    CALL(CREATE_SESSION, env, names[0], options, &session);
    CALL(CPU_MEMORY, 1, 0, &memory);
    CALL(WRAP_TENSOR, memory, input, bytes, shape, (size_t)4, 1, &fed);
    getppid();
    CALL(RUN, session, NULL, names + 1, &fed, (size_t)1, names + 2, (size_t)1, &result);
    getppid();
    CALL(GET_DATA, result, &output);
    return output;
}

static void *run_library(void *library, void *input, void *output) {
    int (*open)(int, void **) = dlsym(library, "net_open"), (*run)(void *, void **, void **) = dlsym(library, "net_run");
    void *model;
    if (open(1, &model)) exit(1);
    getppid();
    if (run(model, &input, &output)) exit(2);
    getppid();
    return output;
}

int main(int count, char **words) {
    int64_t shape[4] = {atol(words[3]), atol(words[4]), atol(words[5]), atol(words[6])};
    size_t bytes = shape[0] * shape[1] * shape[2] * shape[3] * sizeof(float), output_bytes = atol(words[2]);
    void *library = dlopen(words[1], RTLD_NOW), *input = malloc(bytes);
    if (!library || fread(input, 1, bytes, stdin) != bytes) return 100;
    void *output = count > 7 ? run_onnx_runtime(library, words + 7, input, bytes, shape) : run_library(library, input, malloc(output_bytes));
    fwrite(output, 1, output_bytes, stdout);
    fflush(stdout);
    _exit(0);
}
