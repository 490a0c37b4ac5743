#include "client/cli/head.h"

#include <unistd.h>

#include "client/launchers/hooks.h"
#include "proto/base/program.h"

const struct env *head_env(void)
{
    static struct env *env;
    if (!env)
        env = must(env_create(environ));
    return env;
}

const struct env *head_plain_env(void)
{
    static struct env *env;
    if (!env) {
        env = must(env_copy(head_env()));
        hooks_disarm(env);
    }
    return env;
}
