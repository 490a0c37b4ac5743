/* Slurm lets the other tasks run on when one fails to start, and MPI ranks would then wait for
 * ever. So a task that can't get its map also has its step cancelled. */
#include "client/launchers/slurm/task.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/containers/entry.h"
#include "client/launchers/hooks.h"
#include "client/launchers/slurm/srun.h"
#include "client/launchers/wrap.h"
#include "client/rpc/broker.h"
#include "proto/map/undo.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

enum {
    /* Each node waits a little longer than the one before it to cancel the step. Where all of them
     * fail, the first then spares slurmctld the requests of the rest. */
    CANCEL_SLOTS = 1000,
    CANCEL_SLOT_MS = 5,
    AWAIT_CANCEL_MS = 15000,

    MAX_PROLOG_OUTPUT = 16 * 1024 * 1024,
    MAX_VARIABLE_BYTES = 128 * 1024 - 3, /* with "=" and a NUL, less than Slurm's own limit */
};

/* Slurm sets a task's limits after its prolog and plugins, from variables that it then removes. */
static void predict_limits(struct srun_task *task, const struct env *env)
{
    static const char *const names[RLIMIT_NLIMITS] = {
        [RLIMIT_AS] = "SLURM_RLIMIT_AS",         [RLIMIT_CORE] = "SLURM_RLIMIT_CORE",
        [RLIMIT_CPU] = "SLURM_RLIMIT_CPU",       [RLIMIT_DATA] = "SLURM_RLIMIT_DATA",
        [RLIMIT_FSIZE] = "SLURM_RLIMIT_FSIZE",   [RLIMIT_MEMLOCK] = "SLURM_RLIMIT_MEMLOCK",
        [RLIMIT_NOFILE] = "SLURM_RLIMIT_NOFILE", [RLIMIT_NPROC] = "SLURM_RLIMIT_NPROC",
        [RLIMIT_RSS] = "SLURM_RLIMIT_RSS",       [RLIMIT_STACK] = "SLURM_RLIMIT_STACK"};
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        struct rlimit own = {0};
        const char *text = names[resource] ? env_get(env, names[resource]) : NULL;
        getrlimit(resource, &own);
        /* A "U" marks a limit that the user has asked for by name. */
        uint64_t wanted = text ? strtoull(text + (*text == 'U'), NULL, 10) : own.rlim_cur;
        task->limits[resource] = wanted < own.rlim_max ? wanted : own.rlim_max;
    }
    task->start.limits = task->limits;
}

int srun_task_list_changes(struct srun_task *task, const struct env *env,
                           struct change_list *changes, struct error *error)
{
    predict_limits(task, env);
    return start_list_changes(&task->start, &task->injection, env, changes, error);
}

int srun_task_begin(struct srun_task *task, struct env *env, struct error *error)
{
    const char *word = env_get(env, SRUN_TICKET_VARIABLE);
    if (launcher_srun.identify(env, &task->injection, error) < 0)
        return -1;
    if (!word)
        return error_set(error, SRUN_TICKET_VARIABLE " was lost on the way; leave it set");
    if (env_get(env, SRUN_CONTAINER_VARIABLE))
        container_check_shim(env);
    hooks_disarm(env);
    undo_revert(env, SRUN_PRE_EXPORT_VARIABLE);
    task->start.ticket = hook_read_word(word, env);
    return 0;
}

/* An image has no scancel. Returns whether its broker will run one. */
static bool cancel_through_broker(const char *launch, const char *notice, const struct env *env)
{
    struct error ignored;
    struct argv request = {0};
    struct broker_message reply = {0};
    const char *broker = env_get(env, BROKER_VARIABLE);
    if (!broker)
        return false;
    argv_add_all(&request, (char *[]){BROKER_CANCEL, "srun", (char *)launch, NULL});
    argv_add(&request, notice);
    int status = broker_ask(broker, &request, &reply, &ignored);
    argv_release(&request);
    argv_release(&reply.words);
    return status == BROKER_DONE;
}

/* Has the step cancelled, and waits to be killed with it. Returns if there is no need or no way. */
static void cancel_step(const struct srun_task *task, const char *notice, const struct env *env)
{
    struct error ignored;
    if (!*task->injection.launch || task->injection.facts.size == 1)
        return;
    int32_t node = launcher_fact(env, "SLURM_NODEID");
    int64_t delay_ms = LAUNCHER_MESSAGE_GRACE_MS;
    if (node > 0)
        delay_ms += node % CANCEL_SLOTS * CANCEL_SLOT_MS;
    if (!cancel_through_broker(task->injection.launch, notice, env) &&
        launcher_cancel(&launcher_srun, task->injection.launch, notice, env, delay_ms, &ignored) <
            0)
        return;
    /* When a node's last task ends, proctrack/cgroup kills all that it left, scancel too. */
    io_sleep_ms(AWAIT_CANCEL_MS);
}

int srun_task_fail(struct srun_task *task, const struct env *env, struct error *error)
{
    if (!start_report_failure(&task->injection, error)) {
        log_error("%s", error->text);
        cancel_step(task, "", env);
    }
    return EXIT_OWN_FAILURE;
}

/* Finds the program as Slurm does, since it sees the result as its argv[0]. Returns `path`, or
 * `name` where Slurm would leave that as it is. */
static char *find_task_program(char *name, const struct env *env, char path[PATH_MAX])
{
    char folder[PATH_MAX];
    struct error ignored;
    if (*name == '/')
        return name;
    if (*name == '.') {
        if (!getcwd(folder, sizeof folder))
            return name;
        return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX ? path : name;
    }
    const char *search = env_get(env, "PATH");
    if (!search || exec_find(name, search, path, &ignored) != 0)
        return name;
    return path;
}

/* Sets the NAME=VALUE words that come before "--". Returns the command after it, or NULL. */
static char **read_hook_variables(char **words, struct env *env)
{
    for (; *words; words++) {
        char *equals = strchr(*words, '=');
        if (!equals)
            break;
        *equals = '\0';
        env_set(env, *words, equals + 1);
    }
    if (!words[0] || strcmp(words[0], "--") != 0 || !words[1])
        return NULL;
    return words + 1;
}

int srun_task_main(char **words, struct env *env)
{
    static struct srun_task task;
    static char found[PATH_MAX];
    struct error error;

    char **argv = read_hook_variables(words, env);
    if (!argv)
        return log_error("this task came with no program; install one version on every node");
    task.start.argv = argv;
    if (srun_task_begin(&task, env, &error) < 0)
        return srun_task_fail(&task, env, &error);
    struct env *wanted = start_prepare_exec(&task.start, &task.injection, env, &error);
    if (!wanted)
        return srun_task_fail(&task, env, &error);

    argv[0] = find_task_program(argv[0], wanted, found);
    const char *path = argv[0];
    if (!strchr(path, '/')) {
        snprintf(found, sizeof found, "./%.*s", NAME_MAX + 1, argv[0]);
        path = found;
    }
    int status = wrap_exec(path, argv, wanted, &error);
    /* Slurm ends a task whose exec has failed with the errno as its status. */
    if (status != EXIT_OWN_FAILURE)
        status = access(path, X_OK) < 0 ? errno : EACCES;
    start_name_rank(&task.injection, &error);
    log_error("%s", error.text);
    return status;
}

/* "print" lines are passed on to Slurm, in `out`. */
static void apply_prolog_directive(char *line, struct env *env, struct buffer *out)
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

/* Returns the status that a shell would give, also if the prolog can't be started. */
static int capture_user_prolog(const char *name, struct env *env, struct buffer *output)
{
    char path[PATH_MAX];
    struct error ignored;
    int status = exec_find(name, getenv("PATH"), path, &ignored);
    if (status != 0)
        return status;
    struct subprocess prolog = {
        .path = path, .argv = (char *[]){(char *)name, NULL}, .envp = check_oom(env_array(env))};
    status = subprocess_capture(&prolog, SUBPROCESS_NO_TIMEOUT, output, &ignored);
    if (status >= 0)
        return status;
    return errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

/* Does with the user's prolog what Slurm would have done, so that the map applies on top. */
static int run_user_prolog(const char *path, struct env *env, struct buffer *out,
                           struct error *error)
{
    struct buffer output = {.cap = MAX_PROLOG_OUTPUT};
    int status = capture_user_prolog(path, env, &output);
    bool failed = status != 0 || output.failed;
    for (char *rest = output.data; rest;)
        apply_prolog_directive(strsep(&rest, "\n"), env, out);
    buffer_release(&output);
    if (failed)
        return error_set(error, "your task prolog %s failed with status %d", path, status);
    return 0;
}

static int write_prolog_directives(const struct env *given, const struct env *wanted,
                                   struct buffer *out, struct error *error)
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

static int list_prolog_changes(struct srun_task *task, struct env *env, struct change_list *changes,
                               struct error *error)
{
    const char *user_prolog = env_get(changes->given, SRUN_OWN_PROLOG_VARIABLE);
    if (srun_task_begin(task, env, error) < 0)
        return -1;
    if (user_prolog && *user_prolog && run_user_prolog(user_prolog, env, &changes->text, error) < 0)
        return -1;
    return srun_task_list_changes(task, env, changes, error);
}

int srun_prolog_main(const struct env *given)
{
    static struct srun_task task;
    struct error error;
    struct change_list changes = {.given = given, .write = write_prolog_directives};
    struct buffer *out = &changes.text;
    struct env *env = check_oom(env_copy(given));

    bool ready = list_prolog_changes(&task, env, &changes, &error) == 0;
    if (!ready && !start_report_failure(&task.injection, &error)) {
        buffer_format(out, "print rankenv: %s\n", error.text);
        /* Slurm prints that only once we have ended, and we must stay until the step has. So
         * rankenv-scancel has srun show the error too. */
        cancel_step(&task, error.text, given);
    }
    if (out->failed || io_write_all(STDOUT_FILENO, out->data, out->size) < 0)
        ready = false;
    buffer_release(out);
    inject_release(&task.injection);
    env_destroy(env);
    return ready ? 0 : EXIT_OWN_FAILURE;
}
