/* A QEMU plugin that prints the instructions run so far: at the exit, and whenever a 64-bit ARM Linux guest
 * calls getppid, which serves as a mark. Debian ships no qemu-plugin.h, so the calls are declared here. */
#include <inttypes.h>
#include <stdio.h>

typedef uint64_t u64;
typedef void on_syscall(u64, unsigned, int64_t, u64, u64, u64, u64, u64, u64, u64, u64);
size_t qemu_plugin_tb_n_insns(const void *block);
void qemu_plugin_register_vcpu_tb_trans_cb(u64 id, void (*)(u64, void *));
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *counter, u64 amount);
void qemu_plugin_register_vcpu_syscall_cb(u64 id, on_syscall *);
void qemu_plugin_register_atexit_cb(u64 id, void (*)(u64, void *), void *data);

int qemu_plugin_version = 1; /* QEMU 7.2's; releases from 9.0 on refuse it */
enum { ADD = 0, GETPPID = 173 };
static u64 count; /* exact while one guest thread runs */

static void print(u64 id, void *data) { fprintf(stderr, "\ninstructions %" PRIu64 "\n", count); }

static void translated(u64 id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &count, qemu_plugin_tb_n_insns(block));
}

static void called(u64 id, unsigned cpu, int64_t number, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g,
                   u64 h) {
    if (number == GETPPID) print(id, NULL);
}

int qemu_plugin_install(u64 id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    qemu_plugin_register_atexit_cb(id, print, NULL);
    return 0;
}
