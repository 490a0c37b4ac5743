#include "client/launchers/whoami.h"

#include <string.h>
#include <unistd.h>

#include "proto/base/process.h"
#include "proto/base/text.h"

/* Launchers may share a process name, so the first that can tell the facts is the one. */
static const struct launcher *nearest(const struct env *env, struct take *take)
{
    struct error not_its_rank;
    struct process ancestor = {.parent = getppid()};
    while (ancestor.parent > 1 && process_read(ancestor.parent, &ancestor))
        for (const struct launcher *const *each = launchers; *each; each++)
            if ((*each)->parents && text_is_one_of(ancestor.name, (*each)->parents) &&
                (*each)->identify(env, take, &not_its_rank) == 0)
                return *each;
    return NULL;
}

static void recall(const struct env *env, struct take *take)
{
    take->facts = FACTS_NONE;
    take->facts.launcher = env_get(env, "RANKENV_LAUNCHER");
    take->facts.rank = launcher_fact(env, "RANKENV_RANK");
    take->facts.size = launcher_fact(env, "RANKENV_SIZE");
    take->facts.local_rank = launcher_fact(env, "RANKENV_LOCAL_RANK");
    take->facts.local_size = launcher_fact(env, "RANKENV_LOCAL_SIZE");
    take->facts.app = launcher_fact(env, "RANKENV_APP");
    text_copy(take->launch, sizeof take->launch, env_get(env, LAUNCH_VARIABLE));
}

int whoami(const struct env *env, const char *name, const struct launcher **launcher,
           struct take *take, struct error *error)
{
    *launcher = NULL;
    if (name && strcmp(name, "none") != 0) {
        *launcher = launcher_named(name);
        if (!*launcher || !(*launcher)->identify)
            return error_set(error, "there is no launcher '%s'; docs/launchers.md lists them",
                             name);
        return (*launcher)->identify(env, take, error) < 0 ? -1 : WHOAMI_RANK;
    }
    /* Hooks stay armed in a rank, so only a launcher that has none can have come in between. */
    if (!name && env_get(env, LAUNCH_VARIABLE) && env_get(env, "RANKENV_LAUNCHER")) {
        recall(env, take);
        return WHOAMI_HOOKED;
    }
    *launcher = name ? NULL : nearest(env, take);
    if (*launcher)
        return WHOAMI_RANK;
    take->facts = FACTS_NONE;
    take->facts.launcher = "none";
    take->facts.rank = take->facts.local_rank = take->facts.app = 0;
    take->facts.size = take->facts.local_size = 1;
    return take_new_launch(take, error) < 0 ? -1 : WHOAMI_ALONE;
}
