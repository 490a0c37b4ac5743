/* pdsh, through ssh. It can tell each ssh the number of its host, but not how many there are. */
#include <string.h>

#include "client/launchers/hooks.h"
#include "client/launchers/ssh/ssh.h"

#define ARGUMENTS_VARIABLE "PDSH_SSH_ARGS_APPEND"

static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    struct buffer arguments = {0};
    const char *own = env_get(env, ARGUMENTS_VARIABLE);
    if (!own || !strstr(own, SSH_RANK_OPTION)) {
        buffer_format(&arguments, "-o" SSH_RANK_OPTION "%%n%s%s", own ? " " : "", own ? own : "");
        env_set_buffer(env, ARGUMENTS_VARIABLE, &arguments);
    }
    /* pdsh may be set-id, and then has no shim. */
    hooks_add_wrapper(env, hook, "ssh");
    return ssh_begin_fanout("pdsh", env, hook, error);
}

static int identify(const struct env *env, struct injection *injection, struct error *error)
{
    return ssh_identify("pdsh", env, injection, error);
}

const struct launcher launcher_pdsh = {
    .name = "pdsh",
    .programs = (const char *const[]){"pdsh", NULL},
    .in_path = (const char *const[]){"pdsh", NULL},
    .rewrite_argv = rewrite_argv,
    .identify = identify,
};
