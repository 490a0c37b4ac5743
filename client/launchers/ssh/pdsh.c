/* pdsh, through ssh. It can tell each ssh the number of its host, but not how many there are. */
#include <string.h>

#include "client/launchers/ssh/ssh.h"

#define ARGUMENTS_VARIABLE "PDSH_SSH_ARGS_APPEND"

static int wrap(struct command *command, struct env *env, const struct hook *hook,
                struct error *error)
{
    struct buffer arguments = {0};
    const char *own = env_get(env, ARGUMENTS_VARIABLE);
    if (!own || !strstr(own, SSH_RANK_OPTION)) {
        buffer_format(&arguments, "-o" SSH_RANK_OPTION "%%n%s%s", own ? " " : "", own ? own : "");
        env_set_buffer(env, ARGUMENTS_VARIABLE, &arguments);
    }
    return ssh_begin_fanout("pdsh", env, hook, error);
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    return ssh_identify("pdsh", env, take, error);
}

const struct launcher launcher_pdsh = {
    .name = "pdsh",
    .programs = (const char *const[]){"pdsh", NULL},
    .wrap = wrap,
    .identify = identify,
};
