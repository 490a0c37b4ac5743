/* Another process may end at any moment, so a file of /proc that can't be read is never an error.
 */
#include "proto/util/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/text.h"

enum {
    MAX_CPUS = 8192, /* the most that Linux can be built for */
    /* Fields of /proc/PID/stat, counted from the state, which follows the name. */
    PARENT_FIELD = 1,
    START_FIELD = 19,
    /* Linux's usual soft limit on open files, and its usual ceiling for the hard one. */
    USUAL_FD_LIMIT = 1024,
    MAX_FD_LIMIT = 1 << 20,
};

static int read_proc_file(pid_t pid, const char *entry, struct buffer *into)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, entry);
    return io_read_file(path, into);
}

/* The text is "PID (NAME) STATE ...", and the name may itself hold spaces and brackets. */
static bool parse_stat(char *text, struct process *process)
{
    char *name = strchr(text, '(');
    char *rest = strrchr(text, ')');
    if (!name || !rest || rest[1] != ' ' || rest[2] == 'Z')
        return false;
    *rest = '\0';
    rest += 2;
    text_copy(process->name, sizeof process->name, name + 1);
    for (int field = 0; rest; field++) {
        const char *word = strsep(&rest, " ");
        if (field == PARENT_FIELD)
            process->parent = (pid_t)text_number(word, INT32_MAX);
        if (field == START_FIELD) {
            process->start_ticks = (uint64_t)text_number(word, INT64_MAX);
            return true;
        }
    }
    return false;
}

bool process_read(pid_t pid, struct process *process)
{
    struct buffer stat = {0};
    *process = (struct process){.pid = pid};
    bool found = false;
    if (read_proc_file(pid, "stat", &stat) == 0 && stat.data)
        found = parse_stat(stat.data, process);
    buffer_release(&stat);
    return found;
}

/* The line NSpid has a pid for each namespace, with the innermost last. */
pid_t process_own_pid(pid_t pid)
{
    struct buffer status = {0};
    pid_t own = -1;
    read_proc_file(pid, "status", &status);
    for (char *rest = status.data; rest;) {
        const char *line = strsep(&rest, "\n");
        if (text_after(line, "NSpid:\t"))
            own = (pid_t)text_number(strrchr(line, '\t') + 1, INT32_MAX);
    }
    buffer_release(&status);
    return own;
}

const char *process_variable(pid_t pid, const char *name, struct buffer *storage)
{
    buffer_truncate(storage, 0);
    read_proc_file(pid, "environ", storage);
    for (size_t at = 0; at < storage->size; at += strlen(storage->data + at) + 1) {
        const char *rest = text_after(storage->data + at, name);
        if (rest && *rest == '=')
            return rest + 1;
    }
    return NULL;
}

size_t process_own_cpus(struct buffer *numbers)
{
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof mask, mask) < 0)
        return 0;
    size_t count = (size_t)CPU_COUNT_S(sizeof mask, mask);
    size_t added = 0;
    for (uint32_t cpu = 0; added < count && !numbers->failed; cpu++)
        if (CPU_ISSET_S(cpu, sizeof mask, mask))
            added += buffer_append(numbers, &cpu, sizeof cpu) == 0;
    return added;
}

bool process_has_variable(pid_t pid, const char *name, const char *value)
{
    struct buffer block = {0};
    const char *actual = process_variable(pid, name, &block);
    bool found = actual && strcmp(actual, value) == 0;
    buffer_release(&block);
    return found;
}

bool process_has_argument(pid_t pid, const char *word)
{
    struct buffer block = {0};
    bool found = false;
    read_proc_file(pid, "cmdline", &block);
    for (size_t at = 0; at < block.size && !found; at += strlen(block.data + at) + 1)
        found = strcmp(block.data + at, word) == 0;
    buffer_release(&block);
    return found;
}

/* Closes the descriptors that /proc lists, and returns whether it saw them all. opendir would
 * allocate. An entry's offset in the folder is its number, so closing some skips no others. */
static bool close_listed(int lowest)
{
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    struct dirent64 room[16];
    long size;
    while ((size = syscall(SYS_getdents64, folder, room, sizeof room)) > 0) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)((const char *)room + at);
            int fd = (int)text_number(entry->d_name, INT32_MAX);
            if (fd >= lowest && fd != folder)
                close(fd);
            at += entry->d_reclen;
        }
    }
    close(folder);
    return size == 0;
}

void process_close_from(int lowest)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, lowest, ~0U, 0) == 0)
        return;
#endif
    /* Linux has close_range since 5.9. Trying every number is the last resort, since the limit may
     * be a million. */
    if (close_listed(lowest))
        return;
    struct rlimit limit = {.rlim_cur = USUAL_FD_LIMIT};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (int fd = lowest; (rlim_t)fd < limit.rlim_cur && fd < MAX_FD_LIMIT; fd++)
        close(fd);
}

void process_allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

void process_reset_signals_and_cpus(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
}

int process_fork_detached(void)
{
    pid_t intermediate = fork();
    if (intermediate < 0)
        return -1;
    if (intermediate > 0) {
        TEMP_FAILURE_RETRY(waitpid(intermediate, NULL, 0));
        return 1;
    }
    setsid();
    if (fork() != 0)
        _exit(0);
    process_reset_signals_and_cpus();
    return 0;
}
