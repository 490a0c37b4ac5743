#include "client/launchers/slurm/task.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/slurm/srun.h"
#include "client/launchers/start.h"
#include "client/launchers/wrap.h"
#include "proto/map/undo.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    CANCEL_TURNS = 1000,
    CANCEL_TURN_MS = 5,
    AWAIT_CANCEL_MS = 15000,
};

int srun_task_begin(struct srun_task *task, struct env *env, struct error *error)
{
    const char *word = env_get(env, SRUN_TICKET_VARIABLE);
    if (launcher_srun.identify(env, &task->injection, error) < 0)
        return -1;
    if (!word)
        return error_set(error, SRUN_TICKET_VARIABLE " was lost on the way; leave it set");
    hooks_disarm(env);
    undo_revert(env, SRUN_SEEDS_VARIABLE);
    task->ticket = hook_read_word(word, env);
    return 0;
}

struct env *srun_task_apply(struct srun_task *task, const struct env *env, char *const *argv,
                            struct error *error)
{
    struct env *wanted = inject_apply(&task->injection, task->ticket, NULL, env, error);
    if (!wanted || hooks_arm_rank(wanted, task->ticket, error) < 0)
        return NULL;
    return exec_check_size(argv, check_oom(env_array(wanted)), error) < 0 ? NULL : wanted;
}

bool srun_task_refuse(struct srun_task *task, struct error *error)
{
    if (inject_refuse(&task->injection, error))
        return false;
    start_explain(&task->injection, error, error);
    return true;
}

void srun_task_end_step(const struct srun_task *task, const struct env *env)
{
    /* Nodes take turns, so that where all fail the first spares slurmctld the rest. */
    int32_t node = launcher_fact(env, "SLURM_NODEID");
    int64_t delay_ms = START_LAST_WORDS_MS + (node > 0 ? node % CANCEL_TURNS * CANCEL_TURN_MS : 0);
    if (!*task->injection.launch || task->injection.facts.size == 1)
        return;
    /* When a node's last task ends, proctrack/cgroup kills all that it left, scancel too. */
    if (launcher_cancel(&launcher_srun, task->injection.launch, env, delay_ms,
                        &(struct error){0}) == 0)
        io_sleep_ms(AWAIT_CANCEL_MS);
}

int srun_task_fail(struct srun_task *task, const struct env *env, struct error *error)
{
    if (srun_task_refuse(task, error)) {
        log_error("%s", error->text);
        srun_task_end_step(task, env);
    }
    return EXIT_OWN_FAILURE;
}

/* As Slurm does it, since the program sees the result as its argv[0]. */
static char *locate(char *name, const struct env *env, char path[PATH_MAX])
{
    char folder[PATH_MAX];
    if (*name == '/')
        return name;
    if (*name == '.')
        return getcwd(folder, sizeof folder) &&
                       snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX
                   ? path
                   : name;
    const char *search = env_get(env, "PATH");
    return search && exec_find(name, search, path, &(struct error){0}) == 0 ? path : name;
}

/* Returns the command. */
static char **take_variables(char **words, struct env *env)
{
    for (char *equals; *words && (equals = strchr(*words, '=')); words++) {
        *equals = '\0';
        env_set(env, *words, equals + 1);
    }
    return *words && strcmp(*words, "--") == 0 && words[1] ? words + 1 : NULL;
}

int srun_task_main(char **argv, struct env *env)
{
    static struct srun_task task;
    struct error error;
    argv = take_variables(argv, env);
    if (!argv)
        return log_error("this task came with no program; install one version on every node");
    struct env *wanted =
        srun_task_begin(&task, env, &error) < 0 ? NULL : srun_task_apply(&task, env, argv, &error);
    if (!wanted || inject_confirm(&task.injection, &error) < 0)
        return srun_task_fail(&task, env, &error);

    static char found[PATH_MAX];
    char *path = argv[0] = locate(argv[0], wanted, found);
    if (!strchr(path, '/')) {
        snprintf(found, sizeof found, "./%.*s", NAME_MAX + 1, argv[0]);
        path = found;
    }
    int status = wrap_exec(path, argv, wanted, &error);
    if (status != EXIT_OWN_FAILURE)
        status = access(path, X_OK) < 0 ? errno : EACCES; /* Slurm's own for this */
    start_explain(&task.injection, &error, &error);
    log_error("%s", error.text);
    return status;
}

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
