/* An array keeps the order and a hash table finds the names. An unset variable keeps its entry, so
 * cursors stay valid, and the variable has its old place if it is set again. */
#include "proto/util/env.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/arena.h"
#include "proto/util/array.h"
#include "proto/util/table.h"

enum {
    SPARE_ENTRIES = 24 /* about as many variables as the facts and the hooks add */
};

struct entry {
    const char *text; /* "NAME=VALUE", or NULL while unset */
    uint32_t name_length;
    uint32_t index;
    char name[];
};

struct env {
    struct arena arena;
    struct table by_name;
    struct entry **entries;
    size_t count;
    size_t allocated;
    bool failed;
    /* The base's variables come before our own entries, and their texts are kept here. */
    const struct env *base;
    const char **base_texts;
};

static size_t base_count(const struct env *env)
{
    return env->base ? env->base->count : 0;
}

static size_t total_count(const struct env *env)
{
    return base_count(env) + env->count;
}

/* Returns the entry at this position, and gives its text. */
static const struct entry *entry_at(const struct env *env, size_t position, const char **text)
{
    size_t in_base = base_count(env);
    if (position < in_base) {
        *text = env->base_texts[position];
        return env->base->entries[position];
    }
    *text = env->entries[position - in_base]->text;
    return env->entries[position - in_base];
}

/* Returns where the variable's text is kept, or NULL if it has never been set. */
static const char **find_text(const struct env *env, const char *name)
{
    struct entry *entry = env->base ? table_get(&env->base->by_name, name) : NULL;
    if (entry)
        return &env->base_texts[entry->index];
    entry = table_get(&env->by_name, name);
    return entry ? &entry->text : NULL;
}

/* Borrows `text`. Does nothing if the name has an entry already. */
static int add_entry(struct env *env, const char *text, size_t name_length)
{
    struct entry **entries =
        array_with_room(env->entries, env->count, &env->allocated, sizeof(struct entry *));
    if (!entries)
        return -1;
    env->entries = entries;
    struct entry *entry = arena_alloc(&env->arena, sizeof *entry + name_length + 1);
    if (!entry)
        return -1;
    entry->text = text;
    entry->name_length = (uint32_t)name_length;
    entry->index = (uint32_t)env->count;
    memcpy(entry->name, text, name_length);
    entry->name[name_length] = '\0';
    if (table_get(&env->by_name, entry->name))
        return 0;
    if (table_put(&env->by_name, entry->name, entry) < 0)
        return -1;
    env->entries[env->count++] = entry;
    return 0;
}

/* The array and the table are sized once, since each rank makes several environments and pays for
 * every page that it touches. */
struct env *env_create_with_room(size_t count)
{
    struct env *env = calloc(1, sizeof *env);
    if (!env || count == 0)
        return env;
    env->allocated = count + SPARE_ENTRIES;
    env->entries = reallocarray(NULL, env->allocated, sizeof(struct entry *));
    if (!env->entries || table_reserve(&env->by_name, env->allocated) < 0) {
        env_destroy(env);
        return NULL;
    }
    return env;
}

struct env *env_create(char *const *envp)
{
    size_t count = 0;
    while (envp && envp[count])
        count++;
    struct env *env = env_create_with_room(count);
    if (!env)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        const char *equals = strchr(envp[i], '=');
        if (!equals)
            continue;
        if (add_entry(env, envp[i], (size_t)(equals - envp[i])) < 0) {
            env_destroy(env);
            return NULL;
        }
    }
    return env;
}

struct env *env_copy(const struct env *original)
{
    struct env *env = env_create_with_room(total_count(original));
    if (!env)
        return NULL;
    for (size_t i = 0; i < total_count(original); i++) {
        const char *text;
        const struct entry *entry = entry_at(original, i, &text);
        if (!text)
            continue;
        if (add_entry(env, text, entry->name_length) < 0) {
            env_destroy(env);
            return NULL;
        }
    }
    env->failed = original->failed;
    return env;
}

int env_merge_base(struct env *env, const struct env *base)
{
    env->base_texts = arena_alloc(&env->arena, (base->count + 1) * sizeof(char *));
    if (!env->base_texts) {
        env->failed = true;
        return -1;
    }
    for (size_t i = 0; i < base->count; i++)
        env->base_texts[i] = base->entries[i]->text;
    for (size_t i = 0; i < env->count; i++)
        if (table_get(&base->by_name, env->entries[i]->name))
            env->entries[i]->text = NULL;
    env->base = base;
    return 0;
}

void env_destroy(struct env *env)
{
    if (!env)
        return;
    arena_release(&env->arena);
    table_release(&env->by_name);
    free(env->entries);
    free(env);
}

const char *env_get(const struct env *env, const char *name)
{
    const char **text = find_text(env, name);
    return text && *text ? *text + strlen(name) + 1 : NULL;
}

int env_set(struct env *env, const char *name, const char *value)
{
    if (!value) {
        env_unset(env, name);
        return 0;
    }
    size_t name_length = strlen(name);
    char *text = arena_alloc(&env->arena, name_length + strlen(value) + sizeof "=");
    if (!text)
        goto no_memory;
    stpcpy(stpcpy(stpcpy(text, name), "="), value);
    const char **place = find_text(env, name);
    if (place)
        *place = text;
    else if (add_entry(env, text, name_length) < 0)
        goto no_memory;
    return 0;

no_memory:
    env->failed = true;
    return -1;
}

int env_set_number(struct env *env, const char *name, unsigned long number)
{
    char text[sizeof "18446744073709551615"];
    snprintf(text, sizeof text, "%lu", number);
    return env_set(env, name, text);
}

int env_set_buffer(struct env *env, const char *name, struct buffer *value)
{
    env->failed |= value->failed;
    env_set(env, name, buffer_text(value));
    buffer_release(value);
    return env->failed ? -1 : 0;
}

void env_unset(struct env *env, const char *name)
{
    const char **text = find_text(env, name);
    if (text)
        *text = NULL;
}

bool env_next(const struct env *env, size_t *cursor, struct env_variable *variable)
{
    while (*cursor < total_count(env)) {
        const char *text;
        const struct entry *entry = entry_at(env, (*cursor)++, &text);
        if (text) {
            variable->name = entry->name;
            variable->value = text + entry->name_length + 1;
            return true;
        }
    }
    return false;
}

bool env_next_change(const struct env *from, const struct env *to, size_t *cursor,
                     struct env_variable *change)
{
    while (env_next(from, cursor, change)) {
        change->value = NULL;
        if (!env_get(to, change->name))
            return true;
    }
    /* The cursor counts the entries of `from`, and then goes on through those of `to`. */
    size_t within = *cursor - total_count(from);
    while (env_next(to, &within, change)) {
        const char *old = env_get(from, change->name);
        *cursor = total_count(from) + within;
        if (!old || strcmp(old, change->value) != 0)
            return true;
    }
    return false;
}

char **env_array(struct env *env)
{
    if (env->failed)
        return NULL;
    char **array = arena_alloc(&env->arena, (total_count(env) + 1) * sizeof(char *));
    if (!array)
        return NULL;
    char **next = array;
    for (size_t i = 0; i < total_count(env); i++) {
        const char *text;
        entry_at(env, i, &text);
        if (text)
            *next++ = (char *)text;
    }
    *next = NULL;
    return array;
}

bool env_failed(const struct env *env)
{
    return env->failed;
}
