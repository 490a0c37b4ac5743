/* ClusterShell's clush, through ssh. It numbers no hosts, so there are no ranks. */
#include "client/launchers/ssh/ssh.h"

static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    return ssh_begin_fanout("clush", env, hook, error);
}

static int identify(const struct env *env, struct injection *injection, struct error *error)
{
    return ssh_identify("clush", env, injection, error);
}

const struct launcher launcher_clush = {
    .name = "clush",
    .programs = (const char *const[]){"clush", NULL},
    .rewrite_argv = rewrite_argv,
    .identify = identify,
};
