#include "client/launchers/agent.h"

#include <string.h>

#include "client/launchers/hooks.h"
#include "proto/base/text.h"

#define MARK "/" HOOKS_HELPER " --hook "

/* What is left without ours: NULL if that was all. */
static const char *without_ours(const char *agent)
{
    const char *mark = agent ? strstr(agent, MARK) : NULL;
    if (!mark || memchr(agent, ' ', (size_t)(mark - agent)))
        return agent;
    const char *ticket = strchr(mark + strlen(MARK), ' ');
    const char *rest = ticket ? strchr(ticket + 1, ' ') : NULL;
    return rest ? rest + 1 : NULL;
}

void agent_compose(struct buffer *out, const struct hook *hook, const char *launcher,
                   const char *own)
{
    own = without_ours(own);
    buffer_format(out, "%s --hook %s %s%s%s", hook->helper, launcher, hook->ticket, own ? " " : "",
                  own ? own : "");
}

void agent_arm(struct env *env, const char *name, const struct hook *hook, const char *launcher)
{
    struct buffer agent = {0};
    agent_compose(&agent, hook, launcher, env_get(env, name));
    env_set_buffer(env, name, &agent);
}

void agent_disarm(struct env *env, const char *name)
{
    env_set(env, name, without_ours(env_get(env, name)));
}

void agent_wrap_mca(struct command *command, const char *parameter, const struct hook *hook,
                    const char *launcher)
{
    static const char *const flags[] = {"--mca", "-mca", "--gmca", "-gmca", "--prtemca", NULL};
    for (size_t i = 1; i + 2 < command->count; i++) {
        if (!text_is_one_of(command->argv[i], flags) ||
            strcmp(command->argv[i + 1], parameter) != 0)
            continue;
        struct buffer agent = {0};
        agent_compose(&agent, hook, launcher, command->argv[i + 2]);
        command_replace(command, i + 2, "%s", buffer_text(&agent));
        command->failed |= agent.failed;
        buffer_release(&agent);
    }
}
