#include "client/launchers/whoami.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/process.h"
#include "proto/base/text.h"

#define SEEN_VARIABLE "RANKENV_WITHIN"

enum {
    WORD_SIZE = WIRE_LONGEST_NAME + 32
};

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

/* One word for the rank that the variables of a launcher show, or false if they show none. */
static bool show(const struct launcher *launcher, const struct env *env, struct take *take,
                 char word[WORD_SIZE])
{
    struct error not_its_rank;
    if (!launcher->by_variables || launcher->identify(env, take, &not_its_rank) < 0)
        return false;
    snprintf(word, WORD_SIZE, "/%s:%d/", take->launch, take->facts.rank);
    return true;
}

void whoami_mark(struct env *env)
{
    struct take scratch;
    struct buffer seen = {0};
    char word[WORD_SIZE];
    for (const struct launcher *const *each = launchers; *each; each++)
        if (show(*each, env, &scratch, word))
            buffer_add_text(&seen, word);
    if (seen.size || seen.failed)
        env_set_buffer(env, SEEN_VARIABLE, &seen);
    else
        env_unset(env, SEEN_VARIABLE);
}

/* A launcher whose variables have appeared since the last hook ran. */
static const struct launcher *newcomer(const struct env *env, struct take *take)
{
    const char *seen = env_get(env, SEEN_VARIABLE);
    char word[WORD_SIZE];
    for (const struct launcher *const *each = launchers; *each; each++)
        if (show(*each, env, take, word) && !(seen && strstr(seen, word)))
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
    bool hooked = !name && env_get(env, LAUNCH_VARIABLE) && env_get(env, "RANKENV_LAUNCHER");
    if (!name && !hooked)
        *launcher = nearest(env, take);
    if (!name && !*launcher)
        *launcher = newcomer(env, take);
    if (*launcher)
        return WHOAMI_RANK;
    if (hooked) {
        recall(env, take);
        return WHOAMI_HOOKED;
    }
    take->facts = FACTS_NONE;
    take->facts.launcher = "none";
    take->facts.rank = take->facts.local_rank = take->facts.app = 0;
    take->facts.size = take->facts.local_size = 1;
    return take_new_launch(take, error) < 0 ? -1 : WHOAMI_ALONE;
}
