/* What the launchers' files share in working out a rank's facts. */
#include "client/launchers/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/text.h"

enum {
    LONGEST_NOTE = 900
};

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

int32_t launcher_size_of(const char *sizes)
{
    long total = 0;
    while (sizes && *(sizes += strcspn(sizes, "0123456789")) && total < FACTS_MOST_RANKS) {
        char *next;
        long size = strtol(sizes, &next, 10);
        total += size < FACTS_MOST_RANKS ? size : FACTS_MOST_RANKS;
        sizes = next;
    }
    return total > 0 && total < FACTS_MOST_RANKS ? (int32_t)total : FACT_UNKNOWN;
}

void launcher_take_app(const struct env *env, struct facts *facts)
{
    const char *sizes = env_get(env, APP_SIZES_VARIABLE);
    if (facts->size > 0 && launcher_size_of(sizes) == facts->size)
        facts->app = launcher_app_of(sizes, facts->rank);
}

void launcher_only_app(struct take *take)
{
    take->only_app_size = (uint32_t)take->facts.size;
    take->facts.app = 0;
    take->facts.app_sizes = &take->only_app_size;
    take->facts.app_count = 1;
}

void launcher_note_apps(const struct command *command, command_syntax *syntax,
                        int64_t (*size_of)(char *const *option), struct buffer *note)
{
    size_t start = note->size;
    int64_t size = 0;
    for (struct command_app app = {0}; command_next_app(command, syntax, &app);) {
        if (size < 0 || !command_has_program(command, &app) || note->size > LONGEST_NOTE) {
            buffer_truncate(note, start);
            return;
        }
        size = -1;
        for (size_t i = app.first; i < app.program; i += syntax(command->argv + i))
            if (size_of(command->argv + i) >= 0)
                size = size_of(command->argv + i);
        buffer_format(note, "-%d", size < 0 ? FACTS_MOST_RANKS : (int)size);
    }
}
