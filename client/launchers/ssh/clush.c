/* ClusterShell's clush, through ssh. It numbers no hosts, so there are no ranks. */
#include "client/launchers/ssh/ssh.h"

static int rewrite_argv(struct command *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    return ssh_begin_fanout("clush", env, hook, error);
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    return ssh_identify("clush", env, take, error);
}

const struct launcher launcher_clush = {
    .name = "clush",
    .programs = (const char *const[]){"clush", NULL},
    .rewrite_argv = rewrite_argv,
    .identify = identify,
};
