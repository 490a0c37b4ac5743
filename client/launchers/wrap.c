#include "client/launchers/wrap.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/common/maps.h"
#include "client/launchers/hooks.h"
#include "client/shim/variables.h"
#include "proto/base/exec.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

static bool is_called(const struct launcher *launcher, const char *name)
{
    return launcher->programs && text_is_one_of(name, launcher->programs);
}

bool wrap_is_launcher(const char *name)
{
    for (const struct launcher *const *each = launchers; *each; each++)
        if (is_called(*each, name))
            return true;
    return false;
}

static int find_real(const char *name, const struct env *env, char path[PATH_MAX],
                     struct error *error)
{
    struct env *plain = must(env_copy(env));
    hooks_disarm(plain);
    int status = exec_find(name, env_get(plain, "PATH"), path, error);
    env_destroy(plain);
    return status;
}

/* The hooks are armed afresh, in case the user has set an agent or LD_PRELOAD since. Several
 * launchers may go by one name, and each minds only its own flags. */
static int mend(const char *name, const char *path, struct command *command, struct env *env,
                struct error *error)
{
    struct hook hook;
    struct ticket parsed;
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (!ticket || !*ticket)
        return 0;
    if (ticket_parse(ticket, &parsed, error) < 0 || hook_init(&hook, ticket, error) < 0)
        return -1;
    hook.launcher_path = path;
    hooks_arm(env, &hook, HOOKS_PRELOAD);
    for (const struct launcher *const *each = launchers; *each; each++)
        if (is_called(*each, name) && (*each)->wrap &&
            (*each)->wrap(command, env, &hook, error) < 0)
            return -1;
    return command->failed ? error_no_memory(error) : 0;
}

int wrap_exec(const char *path, char *const *argv, struct env *env)
{
    struct error error;
    struct command command;
    char real[PATH_MAX];
    char pid[16];
    const char *name = text_basename(path);
    int status = 0;
    command_init(&command, argv);
    if (hooks_own_path(path, strlen(path))) {
        status = find_real(name, env, real, &error);
        path = real;
    }
    if (status == 0 && wrap_is_launcher(name)) {
        status = mend(name, path, &command, env, &error) < 0 ? EXIT_OWN_FAILURE : 0;
        snprintf(pid, sizeof pid, "%d", (int)getpid());
        env_set(env, SHIM_WRAPPED_VARIABLE, env_get(env, SHIM_PROGRAMS_VARIABLE) ? pid : NULL);
    }
    if (status == 0)
        status = exec_file(path, must(command.argv), must(env_array(env)), &error);
    complain("%s", error.text);
    command_release(&command);
    return status;
}
