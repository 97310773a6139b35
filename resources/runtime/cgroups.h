/* The CPU quota that a container or a service has on Linux. Threads beyond it would only be held up in turns. */
#ifndef STUDIO_CGROUPS_H
#define STUDIO_CGROUPS_H

#include "system.h"

int linux_open_file(const char *, int, ...) SYMBOL(open);
long linux_read_file(int, void *, size_t) SYMBOL(read);
int linux_close_file(int) SYMBOL(close);

enum { MAX_TEXT = 2048, NO_QUOTA = 1 << 20 };

/* Gives the end of the text, which is cut off at `end`. */
static char *append_text(char *text, const char *end, const char *more) {
    while (text < end && *more) *text++ = *more++;
    *text = 0;
    return text;
}

/* Empty if the file cannot be read. */
static char *read_text(const char *path, char *text) {
    enum { READ_ONLY_AND_CLOSE_ON_EXEC = 02000000 };
    int file = linux_open_file(path, READ_ONLY_AND_CLOSE_ON_EXEC);
    long size = file < 0 ? 0 : linux_read_file(file, text, MAX_TEXT - 1);
    if (file >= 0) linux_close_file(file);
    text[size > 0 ? size : 0] = 0;
    return text;
}

/* 0 for "max" and for -1, which both mean that there is no limit. */
static int64_t take_number(char **text) {
    int64_t number = 0;
    for (; **text >= '0' && **text <= '9' && number < INT32_MAX; ++*text) number = number * 10 + **text - '0';
    *text += **text == ' ';
    return number;
}

/* Of the group whose folder is `path` up to `end`. Version 2 has one file, and version 1 two. */
static int quota_in(char *path, char *end) {
    char text[MAX_TEXT], *at;
    append_text(end, path + MAX_TEXT - 1, "/cpu.max");
    at = read_text(path, text);
    int64_t quota = take_number(&at), period = take_number(&at);
    if (!*text) {
        append_text(end, path + MAX_TEXT - 1, "/cpu.cfs_quota_us");
        at = read_text(path, text);
        quota = take_number(&at);
        append_text(end, path + MAX_TEXT - 1, "/cpu.cfs_period_us");
        at = read_text(path, text);
        period = take_number(&at);
    }
    return quota && period && quota / period < NO_QUOTA ? (int)((quota + period - 1) / period) : NO_QUOTA;
}

static int names_cpu(const char *controllers) {
    for (const char *at = controllers; *at; at++)
        if ((at == controllers || at[-1] == ',') && at[0] == 'c' && at[1] == 'p' && at[2] == 'u' && (!at[3] || at[3] == ','))
            return 1;
    return 0;
}

static char *split_at(char *text, char separator) {
    while (*text && *text != separator) text++;
    if (*text) *text++ = 0;
    return text;
}

/* In cores, rounded up: the least of the process's group and of those above it. Each line of the file `memberships`
 * is "number:controllers:group", with no controllers in version 2. */
static int cgroup_cores(const char *memberships, const char *root) {
    char lines[MAX_TEXT], path[MAX_TEXT], *last = path + MAX_TEXT - 1;
    int cores = NO_QUOTA;
    for (char *line = read_text(memberships, lines), *next; *line; line = next) {
        next = split_at(line, '\n');
        char *controllers = split_at(line, ':'), *group = split_at(controllers, ':');
        if (*controllers && !names_cpu(controllers)) continue;
        char *top = append_text(append_text(append_text(path, last, root), last, "/"), last, controllers);
        for (char *end = append_text(top, last, group);; ) {
            int quota = quota_in(path, end);
            cores = quota < cores ? quota : cores;
            if (end == top) break;
            do end--; while (end > top && *end != '/');
        }
    }
    return cores;
}

#endif
