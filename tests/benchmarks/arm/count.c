/* A plugin for qemu-user 7 and 8. Between a program's first two calls of getppid, it counts how often each block of
 * instructions runs. It then writes "BLOCK count word..." for each to standard error. qemu's header is not packaged. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_tb_exec_inline(void *translated, int add, void *counter, uint64_t amount);
size_t qemu_plugin_tb_n_insns(void *translated);
void *qemu_plugin_tb_get_insn(void *translated, size_t index);
const void *qemu_plugin_insn_data(void *instruction);

enum { GETPPID = 173 };
typedef struct block { struct block *next; uint64_t count; size_t length; uint32_t words[]; } block;

int qemu_plugin_version = 1;
static block *blocks;

static void on_translation(uint64_t id, void *translated) {
    size_t length = qemu_plugin_tb_n_insns(translated);
    block *each = calloc(1, sizeof(block) + 4 * length);
    each->next = blocks, each->length = length, blocks = each;
    for (size_t at = 0; at < length; at++) memcpy(each->words + at, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, at)), 4);
    qemu_plugin_register_vcpu_tb_exec_inline(translated, 0, &each->count, 1);
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number) {
    static int calls;
    if (number != GETPPID) return;
    for (block *each = blocks; each; each->count = 0, each = each->next) {
        if (!calls || !each->count) continue;
        fprintf(stderr, "BLOCK %lu", each->count);
        for (size_t at = 0; at < each->length; at++) fprintf(stderr, " %08x", each->words[at]);
        fputc('\n', stderr);
    }
    calls++;
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    return 0;
}
