#include "client/launchers/slurm/task.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/slurm/srun.h"
#include "client/launchers/start.h"
#include "client/launchers/wrap.h"
#include "proto/map/undo.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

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
