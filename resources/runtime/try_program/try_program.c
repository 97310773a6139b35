/* The ready program: takes photos or folders, prints a library's answers, and writes the photos with them drawn.
 * It is compiled once for each target. Exit status: 0 all went well, 1 a photo failed, 2 it could not run. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#ifdef _WIN32
#include <direct.h>
#define make_folder(path) _mkdir(path)
__declspec(dllimport) int SetConsoleOutputCP(unsigned);
#else
#define make_folder(path) mkdir(path, 0777)
#endif

#include "try_program.h"

enum { MAX_PIXELS = 178000000, MAX_FILE_BYTES = 1 << 30, MAX_ANSWERS = 100000, SHOWN_CLASSES = 5, UTF_8 = 65001 };

typedef struct {
    const char *out;
    float least_score;
    int most, threads;
    FILE *record;
} settings;

static void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fflush(stdout);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    exit(2);
}

static void *allocate(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    if (!memory) fail("There is not enough memory.");
    return memory;
}

#include "photos.h"
#include "drawing.h"
#include "answers.h"

static char *joined(const char *folder, const char *name, const char *suffix) {
    char *path = allocate(strlen(folder) + strlen(name) + strlen(suffix) + 1);
    sprintf(path, "%s/%s%s", folder, name, suffix);
    return path;
}

static const char *file_name(const char *path) {
    for (const char *letter = path; *letter; letter++)
        if (*letter == '/' || *letter == '\\') path = letter + 1;
    return path;
}

static int ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcasecmp(text + strlen(text) - strlen(end), end);
}

static int report(const char *path, const char *what, const char *fault) {
    fflush(stdout);
    if (fault) fprintf(stderr, "%s could not be %s: %s\n", path, what, fault);
    return fault != NULL;
}

/* These two give 1 if a photo failed. Its answer goes into the folder `out`. */

static int answer_photo(const settings *asked, void *model, const char *path, const char *out) {
    photo image;
    if (report(path, "read", read_photo(path, &image))) return 1;
    puts(path);
    (library.classify ? classify : library.detect ? detect : segment)(asked, model, &image);
    char *drawn = joined(out, file_name(path), ANSWER_SUFFIX);
    make_folder(asked->out);
    make_folder(out);
    int failed = report(drawn, "written", write_photo(drawn, &image));
    if (!failed) printf("Drawn in %s\n\n", drawn);
    free(drawn), free(image.pixels);
    return failed;
}

static int is_photo(const char *name) {
    for (const char *const *suffix = photo_suffixes; *suffix; suffix++)
        if (ends_with(name, *suffix)) return name[0] != '.' && !ends_with(name, ANSWER_SUFFIX);
    return 0;
}

static int by_name(const void *left, const void *right) { return strcmp(*(char *const *)left, *(char *const *)right); }

static int answer_folder(const settings *asked, void *model, const char *path, DIR *folder, const char *out) {
    size_t capacity = 0, count = 0;
    while (readdir(folder)) capacity++;
    rewinddir(folder);
    char **paths = allocate(capacity * sizeof *paths);
    for (struct dirent *entry; count < capacity && (entry = readdir(folder));)
        if (is_photo(entry->d_name)) paths[count++] = joined(path, entry->d_name, "");
    closedir(folder);
    qsort(paths, count, sizeof *paths, by_name);
    int failed = report(path, "used", count ? NULL : "It holds no " READ_FORMATS " file. Folders inside it are not searched.");
    for (size_t at = 0; at < count; at++) {
        failed |= answer_photo(asked, model, paths[at], out);
        free(paths[at]);
    }
    free(paths);
    return failed;
}

static void show_usage(void) {
    fail("Usage: %s [OPTIONS] PHOTO_OR_FOLDER...\n\n"
         "Prints the model's answers for each " READ_FORMATS " photo, and writes a copy with them drawn.\n\n"
         "  --out FOLDER   where the copies go (answers)\n"
         "  --score S      the lowest score of a box, from 0 to 1 (%g)\n"
         "  --most N       the most answers for a photo\n"
         "  --threads N    how many threads to use (one for each core)",
         program_name, style.least_score);
}

static double number_for(const char *option, const char *text, double least, double most) {
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !(number >= least && number <= most))
        fail("%s takes a number from %g to %g, not \"%s\".", option, least, most, text);
    return number;
}

static void take_option(settings *asked, const char *option, const char *value) {
    if (!value) show_usage();
    else if (!strcmp(option, "--out")) asked->out = value;
    else if (!strcmp(option, "--score")) asked->least_score = (float)number_for(option, value, 0, 1);
    else if (!strcmp(option, "--most")) asked->most = (int)number_for(option, value, 1, MAX_ANSWERS);
    else if (!strcmp(option, "--threads")) asked->threads = (int)number_for(option, value, 0, 1024);
    else if (strcmp(option, "--record")) show_usage();
    else if (!(asked->record = fopen(value, "wb"))) fail("%s could not be written: %s", value, strerror(errno));
}

int main(int word_count, char **words) {
#ifdef _WIN32
    SetConsoleOutputCP(UTF_8);
#endif
    settings asked = {"answers", style.least_score};
    int count = 0, failed = 0;
    for (int at = 1; at < word_count; at++) {
        if (strncmp(words[at], "--", 2)) words[count++] = words[at];
        else take_option(&asked, words[at], words[at + 1]), at++;
    }
    if (!count) show_usage();
    void *model;
    check(library.open(asked.threads, &model));
    for (int at = 0; at < count; at++) {
        /* Photos of one name from two places would be drawn into one file, so each place gets a numbered folder. */
        char number[16];
        sprintf(number, "%d", at + 1);
        DIR *folder = opendir(words[at]);
        int may_clash = folder && count > 1;
        for (int other = 0; other < at; other++) may_clash |= !strcasecmp(file_name(words[other]), file_name(words[at]));
        char *numbered = joined(asked.out, number, "");
        const char *out = may_clash ? numbered : asked.out;
        failed |= folder ? answer_folder(&asked, model, words[at], folder, out) : answer_photo(&asked, model, words[at], out);
        free(numbered);
    }
    library.close(model);
    return asked.record && fclose(asked.record) ? 2 : failed;
}
