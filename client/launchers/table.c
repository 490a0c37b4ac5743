/* Every launcher, and what their files share. */
#include "client/launchers/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/text.h"

extern const struct launcher launcher_srun, launcher_orte, launcher_prrte, launcher_hydra;

const struct launcher *const launchers[] = {
    &launcher_srun, &launcher_orte, &launcher_prrte, &launcher_hydra, NULL,
};

const struct launcher *launcher_named(const char *name)
{
    const struct launcher *const *each = launchers;
    while (*each && strcmp((*each)->name, name) != 0)
        each++;
    return *each;
}

int32_t launcher_fact(const struct env *env, const char *name)
{
    return (int32_t)text_number(env_get(env, name), FACTS_MOST_RANKS);
}

int launcher_begin_facts(const struct env *env, const char *launcher, const char *rank_name,
                         const char *size_name, struct take *take, struct error *error)
{
    take->facts = FACTS_NONE;
    take->facts.launcher = launcher;
    take->facts.rank = launcher_fact(env, rank_name);
    take->facts.size = size_name ? launcher_fact(env, size_name) : FACT_UNKNOWN;
    if (take->facts.rank < 0 || (size_name && take->facts.size <= take->facts.rank))
        return error_set(error, "%s gave no usable %s; was this process started by it?", launcher,
                         take->facts.rank < 0 ? rank_name : size_name);
    return 0;
}

int32_t launcher_app_of(const char *sizes, int32_t rank)
{
    long end = 0;
    for (int32_t app = 0; sizes && *(sizes += strcspn(sizes, "0123456789")); app++) {
        char *next;
        long size = strtol(sizes, &next, 10);
        end += size < FACTS_MOST_RANKS ? size : FACTS_MOST_RANKS;
        if (rank < end)
            return app;
        sizes = next;
    }
    return FACT_UNKNOWN;
}
