#include "client/launchers/whoami.h"

#include <string.h>
#include <unistd.h>

#include "proto/util/process.h"
#include "proto/util/text.h"

/* Launchers may share a process name, so the first that can tell the facts is the one. */
static const struct launcher *nearest(const struct env *env, struct injection *injection)
{
    struct error not_its_rank;
    struct process ancestor = {.parent = getppid()};
    while (ancestor.parent > 1 && process_read(ancestor.parent, &ancestor))
        for (const struct launcher *const *each = launchers; *each; each++)
            if ((*each)->parents && text_is_one_of(ancestor.name, (*each)->parents) &&
                (*each)->identify(env, injection, &not_its_rank) == 0)
                return *each;
    return NULL;
}

/* A launcher whose variables have appeared since the last hook ran. */
static const struct launcher *newcomer(const struct env *env, bool hooked,
                                       struct injection *injection)
{
    struct error not_its_rank;
    for (const struct launcher *const *each = launchers; *each; each++)
        if ((*each)->by_variables &&
            (!hooked || launcher_judge_by_variables(*each, env) == EXEC_RANK) &&
            (*each)->identify(env, injection, &not_its_rank) == 0)
            return *each;
    return NULL;
}

static int named(const struct env *env, const char *name, const struct launcher **launcher,
                 struct injection *injection, struct error *error)
{
    const char *hooks_own = env_get(env, "RANKENV_LAUNCHER");
    error_set(error,
              strcmp(name, NATIVE_LAUNCHER) == 0
                  ? "this process was not started by a %s launch"
                  : "there is no launcher '%s'; docs/launchers.md lists them",
              name);
    bool is_hooks_own = hooks_own && strcmp(hooks_own, name) == 0;
    for (const struct launcher *const *each = launchers; *each; each++) {
        if (!launcher_goes_by(*each, name) || !(*each)->identify)
            continue;
        /* The shim has seen this very rank start. */
        if (is_hooks_own && (*each)->by_variables &&
            launcher_judge_by_variables(*each, env) != EXEC_RANK)
            break;
        if ((*each)->identify(env, injection, error) == 0) {
            *launcher = *each;
            return WHOAMI_RANK;
        }
    }
    /* Some launchers tell the facts only to their hook. */
    return is_hooks_own && launcher_recall(env, injection) ? WHOAMI_HOOKED : -1;
}

int whoami(const struct env *env, const char *name, const struct launcher **launcher,
           struct injection *injection, struct error *error)
{
    *launcher = NULL;
    if (name && strcmp(name, "none") != 0)
        return named(env, name, launcher, injection, error);
    /* Hooks stay armed in a rank, so only a launcher that has none can have come in between. */
    bool hooked = !name && launcher_recall(env, injection);
    if (!name && !hooked)
        *launcher = nearest(env, injection);
    if (!name && !*launcher)
        *launcher = newcomer(env, hooked, injection);
    if (*launcher)
        return WHOAMI_RANK;
    if (hooked && launcher_recall(env, injection))
        return WHOAMI_HOOKED;
    return inject_init_alone(injection, error) < 0 ? -1 : WHOAMI_ALONE;
}
