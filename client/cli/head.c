/* Where there is nothing to remove, one environment stands for the next and no copy is made. */
#include "client/cli/head.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/slurm/variables.h"
#include "proto/map/undo.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

const struct env *head_env(void)
{
    static struct env *env;
    if (!env) {
        env = check_oom(env_create(environ));
        hooks_reveal(env);
    }
    return env;
}

const struct env *head_plain_env(void)
{
    static struct env *env;
    if (!env) {
        env = check_oom(env_copy(head_env()));
        hooks_disarm(env);
    }
    return env;
}

const struct env *head_launcher_env(void)
{
    static struct env *env;
    if (!env_get(head_env(), UNDO_COMMAND_VARIABLE))
        return head_plain_env();
    if (!env) {
        env = check_oom(env_copy(head_plain_env()));
        /* A damaged undo record is left for the ranks to report. */
        struct error ignored;
        undo_revert_command(env, &ignored);
    }
    return env;
}

const struct env *head_unmapped_env(void)
{
    static struct env *env;
    if (!env_get(head_env(), TAKEN_VARIABLE))
        return head_launcher_env();
    if (!env) {
        env = check_oom(env_copy(head_launcher_env()));
        undo_revert_all(env, env_get(env, TAKEN_VARIABLE));
    }
    return env;
}

void head_warn_if_unhooked(void)
{
    const struct env *env = head_env();
    bool is_armed_shell = env_get(env, SRUN_TICKET_VARIABLE) && !env_get(env, LAUNCH_VARIABLE);
    if (!is_armed_shell || getenv(PRELOAD_MARK))
        return;
    const char *audit = env_get(env, "LD_AUDIT");
    if (audit && strstr(audit, PRELOAD_SHIM))
        return;
    log_error("warning: this shell's LD_AUDIT has lost " PRELOAD_SHIM ", and since then only "
              "srun and Open MPI have given ranks the map; add to that variable, don't replace it");
}

/* /dev/null is opened for the wrong direction, so that a read or write fails with EBADF. */
void head_guard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
}

/* All that we open ourselves is close-on-exec, so a descriptor with no flags is inherited. */
void head_release_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    if (directory) {
        const struct dirent *entry;
        while ((entry = readdir(directory))) {
            int fd = (int)text_number(entry->d_name, INT32_MAX);
            if (fd >= 0 && fd != STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
                close(fd);
        }
        closedir(directory);
    }
    head_guard_descriptors();
}
