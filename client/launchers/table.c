/* Every launcher, and what their files share. */
#include "client/launchers/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/text.h"

enum {
    LONGEST_NOTE = 900
};

extern const struct launcher launcher_srun, launcher_orte, launcher_prrte, launcher_hydra,
    launcher_ssh, launcher_pdsh, launcher_clush, launcher_torchrun, launcher_flux, launcher_jsrun,
    launcher_pals;

const struct launcher *const launchers[] = {
    &launcher_srun, &launcher_orte,  &launcher_prrte, &launcher_hydra,
    &launcher_ssh,  &launcher_pdsh,  &launcher_clush, &launcher_torchrun,
    &launcher_flux, &launcher_jsrun, &launcher_pals,  NULL,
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

bool launcher_is_at(const struct launcher *launcher, const char *path)
{
    char real[PATH_MAX];
    return !launcher->file ||
           (path && realpath(path, real) && strcmp(text_basename(real), launcher->file) == 0);
}

/* A daemon always has options, which tells it from a mere mention, as in "pgrep orted". */
static bool word_starts_daemon(const char *word, const char *next_word)
{
    static const char *const daemons[] = {
        "orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy", "rankenvd", NULL};
    for (const char *const *name = daemons; *name; name++) {
        for (const char *at = word; (at = strstr(at, *name)); at++) {
            const char *end = at + strlen(*name);
            end += strspn(end, "\"'");
            const char *next = end + strspn(end, " ");
            bool whole = (at == word || strchr("/ \"';(", at[-1])) && (next > end || !*end);
            if (!*next && next_word)
                next = next_word;
            if (whole && next[strspn(next, "\"'")] == '-')
                return true;
        }
    }
    return false;
}

bool launcher_is_daemon(char *const *words)
{
    for (; *words; words++)
        if (word_starts_daemon(words[0], words[1]))
            return true;
    return false;
}
