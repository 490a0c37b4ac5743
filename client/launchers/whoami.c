/* The sources are tried in this order: the launcher that the caller names, the nearest ancestor
 * that is a launcher, a launcher's variables, and what an earlier hook left. */
#include "client/launchers/whoami.h"

#include <string.h>
#include <unistd.h>

#include "proto/util/process.h"
#include "proto/util/text.h"

/* Launchers may share a process name, so the first that can identify the rank is taken. */
static const struct launcher *find_by_ancestors(const struct env *env, struct injection *injection)
{
    struct error ignored;
    struct process ancestor = {.parent = getppid()};
    while (ancestor.parent > 1 && process_read(ancestor.parent, &ancestor)) {
        for (const struct launcher *const *each = launchers; *each; each++) {
            if (!(*each)->parents || !text_is_one_of(ancestor.name, (*each)->parents))
                continue;
            if ((*each)->identify(env, injection, &ignored) == 0)
                return *each;
        }
    }
    return NULL;
}

/* If a hook has run, only variables that have appeared since then count. */
static const struct launcher *find_by_variables(const struct env *env, bool hooked,
                                                struct injection *injection)
{
    struct error ignored;
    for (const struct launcher *const *each = launchers; *each; each++) {
        if (!(*each)->by_variables)
            continue;
        if (hooked && launcher_classify_by_variables(*each, env) != EXEC_RANK)
            continue;
        if ((*each)->identify(env, injection, &ignored) == 0)
            return *each;
    }
    return NULL;
}

static int identify_by_name(const struct env *env, const char *name,
                            const struct launcher **launcher, struct injection *injection,
                            struct error *error)
{
    const char *hooked_by = env_get(env, "RANKENV_LAUNCHER");
    /* This error stands unless a launcher of that name gives a better one. */
    if (strcmp(name, NATIVE_LAUNCHER) == 0)
        error_set(error, "this process was not started by a %s launch", name);
    else
        error_set(error, "there is no launcher '%s'; docs/launchers.md lists them", name);
    bool is_hooked = hooked_by && strcmp(hooked_by, name) == 0;
    for (const struct launcher *const *each = launchers; *each; each++) {
        if (!launcher_goes_by(*each, name) || !(*each)->identify)
            continue;
        /* The shim saw this very rank start, so the hook's facts are the ones to use. */
        if (is_hooked && (*each)->by_variables &&
            launcher_classify_by_variables(*each, env) != EXEC_RANK)
            break;
        if ((*each)->identify(env, injection, error) == 0) {
            *launcher = *each;
            return WHOAMI_RANK;
        }
    }
    /* Some launchers tell the facts only to their hook. */
    return is_hooked && launcher_recall_facts(env, injection) ? WHOAMI_HOOKED : -1;
}

static int identify_alone(struct injection *injection, struct error *error)
{
    return inject_init_alone(injection, error) < 0 ? -1 : WHOAMI_ALONE;
}

int whoami(const struct env *env, const char *name, const struct launcher **launcher,
           struct injection *injection, struct error *error)
{
    *launcher = NULL;
    if (name && strcmp(name, "none") == 0)
        return identify_alone(injection, error);
    if (name)
        return identify_by_name(env, name, launcher, injection, error);

    /* Hooks stay armed in a rank, so only a launcher that has none can have come in between. */
    bool hooked = launcher_recall_facts(env, injection);
    if (!hooked)
        *launcher = find_by_ancestors(env, injection);
    if (!*launcher)
        *launcher = find_by_variables(env, hooked, injection);
    if (*launcher)
        return WHOAMI_RANK;
    if (!hooked)
        return identify_alone(injection, error);
    /* The launchers that were tried may have overwritten the facts. */
    launcher_recall_facts(env, injection);
    return WHOAMI_HOOKED;
}
