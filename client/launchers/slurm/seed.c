/* Gets values past Slurm's task prolog, whose directives are lines. */
#include "client/launchers/slurm/srun.h"

#include <ctype.h>
#include <string.h>

#include "proto/map/eval.h"
#include "proto/map/undo.h"

bool srun_prolog_carries(const char *name, const char *value)
{
    /* Slurm trims a name. */
    return *name && !isspace((unsigned char)*name) &&
           !isspace((unsigned char)name[strlen(name) - 1]) && !strchr(name, '\n') &&
           !(value && strchr(value, '\n'));
}

static void note(void *seeds, const char *name, const char *value)
{
    if (value && !srun_prolog_carries(name, value))
        env_set(seeds, name, value);
}

static void note_change(void *seeds, const struct map_change *change)
{
    note(seeds, change->name, change->value);
}

/* A preview gives only the last value, and a scope may leave some ranks with an earlier one. */
static void note_rules(struct env *seeds, const struct map *map)
{
    for (size_t i = 0; i < map_rule_count(map); i++) {
        const struct map_rule *rule = map_rule_at(map, i);
        if (rule->kind == MAP_SET || rule->kind == MAP_FORWARD)
            note(seeds, rule->name, rule->value);
    }
}

static int find_seeds(struct env *seeds, const char *ticket, const struct env *env,
                      struct error *error)
{
    struct map_stack stack = {0};
    struct env *stages[MAP_STACK_MAX_MAPS + 1];
    size_t count = 0;
    int result = map_stack_fetch(&stack, ticket, env, error);
    for (; result == 0 && count < stack.count; count++) {
        const struct map *map = stack.maps[count].map;
        note_rules(seeds, map);
        stages[count] =
            map_eval(map, NULL, count ? stages[count - 1] : env,
                     &(struct map_observer){.changed = note_change, .arg = seeds}, error);
        result = stages[count] ? 0 : -1;
    }
    while (count > 0)
        env_destroy(stages[--count]);
    map_stack_release(&stack);
    return result;
}

static bool list_has(const char *list, const char *word,
                     int (*compare)(const char *, const char *, size_t))
{
    for (const char *item = list;; item++) {
        size_t length = strcspn(item, ",");
        if (length == strlen(word) && compare(item, word, length) == 0)
            return true;
        item += length;
        if (!*item)
            return false;
    }
}

/* An app's last --export counts; or else the one before it has, or a variable. */
static const char *find_export(const struct argv *command, const struct command_app *app,
                               const char *list, size_t *holder)
{
    *holder = 0;
    for (size_t i = app->first, at; i < app->program; i += srun_syntax(command->words + i)) {
        const char *value = command_option(command, i, "--export", strlen("--exp"), &at);
        if (value) {
            list = value;
            *holder = at;
        }
    }
    return list;
}

static bool is_exported(const char *list, const char *name)
{
    return !list || list_has(list, "ALL", strncasecmp) || list_has(list, name, strncmp);
}

static void widen_export(struct argv *command, struct command_app *app, size_t holder,
                         const char *list, const struct env *seeds)
{
    struct buffer wider = {0};
    struct env_variable seed;
    for (size_t cursor = 0; env_next(seeds, &cursor, &seed);)
        if (!is_exported(list, seed.name) && !strpbrk(seed.name, ",\"'"))
            buffer_format(&wider, "%s,", seed.name);
    if (wider.size > 0) {
        /* srun stops reading at NONE, so the names go first. A flag leaves the variable, which
         * ranks inherit, as it is. */
        buffer_add_text(&wider, list);
        if (holder) {
            command_set_option(command, holder, list, buffer_text(&wider));
        } else {
            argv_insert(command, app->first, buffer_text(&wider));
            argv_insert(command, app->first, "--export");
            app->program += 2;
        }
    }
    command->failed |= wider.failed;
    buffer_release(&wider);
}

static void plant(struct argv *command, struct env *env, const struct env *seeds)
{
    const char *list = env_get(env, "SRUN_EXPORT_ENV");
    if (!list)
        list = env_get(env, "SLURM_EXPORT_ENV");
    for (struct command_app app = {0}; command_next_app(command, srun_syntax, &app);) {
        size_t holder;
        list = find_export(command, &app, list, &holder);
        widen_export(command, &app, holder, list, seeds);
    }
    struct buffer record = {0};
    struct env_variable seed;
    for (size_t cursor = 0; env_next(seeds, &cursor, &seed);) {
        const char *before = is_exported(list, seed.name) ? env_get(env, seed.name) : NULL;
        undo_note(&record,
                  &(struct undo_change){.name = seed.name, .before = before, .after = seed.value});
        env_set(env, seed.name, seed.value);
    }
    undo_store(env, SRUN_SEEDS_VARIABLE, &record);
    command->failed |= record.failed;
    buffer_release(&record);
}

int srun_seed(struct argv *command, struct env *env, const char *ticket, struct error *error)
{
    struct env *seeds = env_create(NULL);
    if (!seeds)
        return error_no_memory(error);
    undo_revert(env, SRUN_SEEDS_VARIABLE);
    int result = find_seeds(seeds, ticket, env, error);
    if (result == 0)
        plant(command, env, seeds);
    env_destroy(seeds);
    return result;
}
