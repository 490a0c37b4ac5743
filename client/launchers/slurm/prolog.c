#include "client/launchers/slurm/prolog.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/launchers/slurm/srun.h"
#include "client/launchers/slurm/task.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_PROLOG_OUTPUT = 16 * 1024 * 1024,
    MAX_VARIABLE_BYTES = 128 * 1024 - 3, /* with "=" and a NUL, less than Slurm's own limit */
};

static void obey(char *line, struct env *env, struct buffer *out)
{
    char *equals = strchr(line, '=');
    if (text_after(line, "print ")) {
        buffer_format(out, "%s\n", line);
    } else if (text_after(line, "unset ")) {
        env_unset(env, text_trim(line + strlen("unset ")));
    } else if (text_after(line, "export ") && equals) {
        *equals = '\0';
        const char *name = text_trim(line + strlen("export "));
        if (*name)
            env_set(env, name, equals + 1);
    }
}

/* Does with the user's prolog what Slurm would have done, so that the map applies on top. */
static int run_own_prolog(const char *path, struct env *env, struct buffer *out,
                          struct error *error)
{
    int ends[2];
    int status = 0;
    struct buffer said = {.cap = MAX_PROLOG_OUTPUT};
    char **envp = check_oom(env_array(env));
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        return error_set(error, "can't run the task prolog %s: %m", path);
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        _exit(exec_file(path, (char *[]){(char *)path, NULL}, envp, error));
    }
    close(ends[1]);
    int result = io_read_all(ends[0], &said);
    close(ends[0]);
    waitpid(child, &status, 0);
    for (char *rest = said.data; rest;)
        obey(strsep(&rest, "\n"), env, out);
    buffer_release(&said);
    if (result < 0 || status != 0)
        return error_set(error, "your task prolog %s failed with status %d", path,
                         WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    return 0;
}

static int write_directives(const struct env *given, const struct env *wanted, struct buffer *out,
                            struct error *error)
{
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(given, wanted, &cursor, &change);) {
        if (!srun_prolog_carries(change.name, change.value))
            return error_set(error,
                             "a task prolog can't carry %s to this rank exactly: a value with a "
                             "newline must be the same in all ranks that have one, and srun must "
                             "be started through rankenv's hooks",
                             change.name);
        if (change.value && strlen(change.name) + strlen(change.value) > MAX_VARIABLE_BYTES)
            return error_set(error,
                             "Slurm would drop %s, since a task prolog can set no name and value "
                             "of over %d bytes; shorten it",
                             change.name, MAX_VARIABLE_BYTES);
        if (change.value)
            buffer_format(out, "export %s=%s\n", change.name, change.value);
        else
            buffer_format(out, "unset %s\n", change.name);
    }
    return out->failed ? error_no_memory(error) : 0;
}

static int prepare(struct srun_task *task, const struct env *given, struct env *env,
                   struct buffer *out, struct error *error)
{
    const char *own_prolog = env_get(given, SRUN_OWN_PROLOG_VARIABLE);
    if (srun_task_begin(task, env, error) < 0 ||
        (own_prolog && *own_prolog && run_own_prolog(own_prolog, env, out, error) < 0))
        return -1;
    const struct env *wanted = srun_task_apply(task, env, NULL, error);
    if (!wanted || write_directives(given, wanted, out, error) < 0)
        return -1;
    return inject_confirm(&task->injection, error);
}

int prolog_main(const struct env *given)
{
    static struct srun_task task;
    struct error error;
    struct buffer out = {0};
    struct env *env = check_oom(env_copy(given));
    bool ready = prepare(&task, given, env, &out, &error) == 0;
    if (!ready && srun_task_refuse(&task, &error)) {
        buffer_format(&out, "print rankenv: %s\n", error.text);
        /* Slurm prints that only once we have ended, and we must stay until the step has. */
        setenv(SRUN_NOTICE_VARIABLE, error.text, 1);
        srun_task_end_step(&task, given);
    }
    if (out.failed || io_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        ready = false;
    buffer_release(&out);
    inject_release(&task.injection);
    env_destroy(env);
    return ready ? 0 : EXIT_OWN_FAILURE;
}
