/* A script may have extended what a map gave its rank. The maps' undo records separate the two. */
#include "daemon/step/ranks/spawn_env.h"

#include <string.h>

#include "proto/map/undo.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

void spawn_env_apply(const Step__Change *change, struct env *env)
{
    const char *old = env_get(env, change->name);
    bool joins = old && *old;
    struct buffer value = {0};
    if (change->kind == STEP__CHANGE__KIND__UNSET) {
        env_unset(env, change->name);
        return;
    }
    if (change->kind == STEP__CHANGE__KIND__ADD && old)
        return;
    if (joins && change->kind == STEP__CHANGE__KIND__APPEND)
        buffer_format(&value, "%s%.1s", old, (char[]){(char)change->separator, '\0'});
    buffer_append(&value, change->value.data, change->value.len);
    if (joins && change->kind == STEP__CHANGE__KIND__PREPEND)
        buffer_format(&value, "%.1s%s", (char[]){(char)change->separator, '\0'}, old);
    env_set_buffer(env, change->name, &value);
}

static bool is_copy(const Step__Change *change)
{
    return change->kind == STEP__CHANGE__KIND__INHERIT;
}

/* A runtime that has copied all its variables gives that away by PMIX_NAMESPACE. */
static bool is_whole_copy(const Step__App *asked)
{
    for (size_t i = 0; i < asked->n_changes; i++)
        if (is_copy(asked->changes[i]) && strcmp(asked->changes[i]->name, "PMIX_NAMESPACE") == 0)
            return true;
    return false;
}

static bool is_ours(const char *name)
{
    return text_after(name, "RANKENV_") != NULL;
}

/* The rank's environment now, as far as the spawn shows it. The caller destroys it. */
static struct env *find_current(const Step__App *asked, const struct env *started)
{
    struct env *env = check_oom(env_copy(started));
    struct env_variable variable;
    if (is_whole_copy(asked))
        for (size_t cursor = 0; env_next(started, &cursor, &variable);)
            if (!is_ours(variable.name))
                env_unset(env, variable.name);
    for (size_t i = 0; i < asked->n_changes; i++)
        if (is_copy(asked->changes[i]) && !is_ours(asked->changes[i]->name))
            spawn_env_apply(asked->changes[i], env);
    return env;
}

static struct env *revert_maps(const struct env *current, const Step__Job *spec)
{
    struct env *env = check_oom(env_copy(current));
    for (size_t i = spec->n_maps; i-- > 0;)
        undo_revert(env, undo_label(*spec->maps[i]->id ? spec->maps[i]->id : UNDO_SITE_ID).text);
    return env;
}

/* A NULL value unsets. */
static void add_change(struct buffer *changes, const char *name, const char *value,
                       struct arena *arena)
{
    Step__Change *change = check_oom(arena_alloc(arena, sizeof *change));
    step__change__init(change);
    change->kind = value ? STEP__CHANGE__KIND__SET : STEP__CHANGE__KIND__UNSET;
    change->name = check_oom(arena_strdup(arena, name));
    if (value)
        change->value = BYTES(check_oom(arena_strdup(arena, value)), strlen(value));
    check_oom_status(buffer_append(changes, &change, sizeof(Step__Change *)));
}

/* What the rank itself got from a spawn goes on, as it was before the maps, if it is copied. */
static void add_handed_down(struct buffer *changes, const Step__App *asked, const Step__App *own,
                            const struct env *before_maps, struct arena *arena)
{
    struct table copied = {0};
    for (size_t i = 0; i < asked->n_changes; i++)
        if (is_copy(asked->changes[i]))
            check_oom_status(table_put(&copied, asked->changes[i]->name, asked->changes[i]));
    bool is_whole = is_whole_copy(asked);
    for (size_t i = 0; i < own->n_changes; i++) {
        const char *name = own->changes[i]->name;
        if (is_whole || table_get(&copied, name))
            add_change(changes, name, env_get(before_maps, name), arena);
    }
    table_release(&copied);
}

void spawn_env_keep_own_changes(Step__App *asked, const struct rank *rank,
                                const struct env *before_maps, const struct env *started,
                                struct arena *arena)
{
    struct buffer changes = {0};
    add_handed_down(&changes, asked, job_app_of(rank), before_maps, arena);

    struct env *current = find_current(asked, started);
    struct env *reverted = revert_maps(current, rank->job->spec);
    struct env_variable edit;
    for (size_t cursor = 0; env_next_change(started, current, &cursor, &edit);)
        add_change(&changes, edit.name, edit.value ? env_get(reverted, edit.name) : NULL, arena);
    env_destroy(reverted);
    env_destroy(current);

    for (size_t i = 0; i < asked->n_changes; i++)
        if (!is_copy(asked->changes[i]))
            check_oom_status(buffer_append(&changes, &asked->changes[i], sizeof(Step__Change *)));
    asked->n_changes = changes.size / sizeof(Step__Change *);
    asked->changes = check_oom(arena_alloc(arena, changes.size));
    memcpy(asked->changes, buffer_text(&changes), changes.size);
    buffer_release(&changes);
}
