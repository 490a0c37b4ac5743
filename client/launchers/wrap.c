/* A launcher is recognised by the name that it is called by, or else by the name of the file that
 * a link leads to, since a site may have given it any name. */
#include "client/launchers/wrap.h"

#include <stdlib.h>
#include <string.h>

#include "client/launchers/containers/container.h"
#include "client/launchers/hooks.h"
#include "client/launchers/slurm/gpu_request.h"
#include "client/launchers/slurm/queued.h"
#include "client/rpc/maps.h"
#include "proto/map/undo.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static bool has_program(const struct launcher *launcher, const char *name)
{
    return launcher->programs && text_is_one_of(name, launcher->programs);
}

/* Returns the launcher's name as `programs` has it, or NULL for any other program. */
static const char *find_launcher_name(const struct preload_target *target)
{
    const char *const names[] = {text_basename(target->path), target->name};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        for (const struct launcher *const *each = launchers; *each; each++)
            if (has_program(*each, names[i]))
                return names[i];
    return NULL;
}

static const char *find_runtime_name(const struct preload_target *target)
{
    if (container_runtime_named(text_basename(target->path)))
        return text_basename(target->path);
    return container_runtime_named(target->name) ? target->name : NULL;
}

bool wrap_is_launcher(const char *path)
{
    struct preload_target target;
    preload_inspect(&target, path, path);
    return find_launcher_name(&target) != NULL;
}

/* Looks along PATH without our wrappers. Returns as exec_find. */
static int find_real_program(const char *name, const struct env *env, char path[PATH_MAX],
                             struct error *error)
{
    struct env *plain = check_oom(env_copy(env));
    hooks_disarm(plain);
    int status = exec_find(name, env_get(plain, "PATH"), path, error);
    env_destroy(plain);
    return status;
}

/* The hooks are armed afresh, in case the user has set an agent or a prolog since. Several
 * launchers may go by one name, and each changes only its own flags. */
static int prepare_launcher(const char *name, const char *path, struct argv *command,
                            struct env *env, struct error *error)
{
    struct hook hook;
    struct ticket parsed;
    hooks_reveal(env);
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (ticket && !*ticket)
        hooks_turn_off(env);
    if (!ticket || !*ticket)
        return 0;
    if (env_get(env, QUEUED_VARIABLE)) {
        /* A site's sbatch may be a script that calls the real one. */
        if (strcmp(name, "sbatch") == 0)
            return 0;
        return error_set(error,
                         "%s can't be given the map that sbatch keeps for a job, as the "
                         "job's script did not pick it up; put rankenv inside the script",
                         name);
    }
    if (undo_revert_command(env, error) < 0)
        return -1;
    if (ticket_parse(ticket, &parsed, error) < 0)
        return -1;
    if (hook_init(&hook, ticket, env, error) < 0)
        return -1;
    hook.launcher_path = path;
    hook.launcher_name = name;
    hook.starts_daemons = env_get(env, SHIM_DAEMONS_VARIABLE) != NULL;
    hooks_arm(env, &hook, HOOKS_HIDDEN);
    for (const struct launcher *const *each = launchers; *each; each++) {
        if (!has_program(*each, name))
            continue;
        if (launcher_is_at(*each, path)) {
            env_set(env, SHIM_DAEMONS_VARIABLE, "1");
            if (gpu_request_for_daemons(env, ticket, error) < 0)
                return -1;
        }
        if ((*each)->rewrite_argv && (*each)->rewrite_argv(command, env, &hook, error) < 0)
            return -1;
    }
    return command->failed ? error_no_memory(error) : 0;
}

static int prepare_runtime(const char *name, struct argv *command, struct env *env,
                           struct error *error)
{
    hooks_reveal(env);
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (!ticket || !*ticket)
        return 0;
    /* Pyxis starts the job's container before its script could publish the maps. */
    if (env_get(env, QUEUED_VARIABLE)) {
        error_set(error, "a batch script that runs in a container can't be given sbatch's map");
        return error_set_hint(error, "give --container-image to srun inside the script");
    }
    return container_prepare(name, command, env, error);
}

static int prepare_program(const struct preload_target *target, struct argv *command,
                           struct env *env, struct error *error)
{
    const char *name = find_launcher_name(target);
    if (name)
        return prepare_launcher(name, target->path, command, env, error);
    name = find_runtime_name(target);
    return name ? prepare_runtime(name, command, env, error) : 0;
}

static int exec_with_shim(const struct preload_target *target, const char *shim, char *const *argv,
                          struct env *env, struct error *error)
{
    struct preload preload = {target, shim, check_oom(env_array(env)), NULL};
    if (!preload_is_on(preload.envp))
        return exec_file(target->path, argv, preload.envp, error);
    char **envp = preload_environment(&preload, xcalloc(1, preload_size(&preload)));
    int status = exec_file(target->path, argv, envp, error);
    free(envp);
    return status;
}

int wrap_exec(const char *path, char *const *argv, struct env *env, struct error *error)
{
    struct argv command;
    struct preload_target target;
    char wrapped[PATH_MAX];
    char shim[PATH_MAX];
    if (install_path(INSTALL_HELPERS "/" HOOKS_SHIM, shim, error) < 0)
        return EXIT_OWN_FAILURE;
    if (hooks_own_path(path, strlen(path))) {
        int status = find_real_program(text_basename(path), env, wrapped, error);
        if (status != 0)
            return status;
        path = wrapped;
    }
    preload_inspect(&target, path, shim);
    argv_init(&command, argv);
    int status = EXIT_OWN_FAILURE;
    if (prepare_program(&target, &command, env, error) == 0)
        status = exec_with_shim(&target, shim, check_oom(command.words), env, error);
    argv_release(&command);
    return status;
}
