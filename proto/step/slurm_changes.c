/* The note has an entry for each variable, and is split over numbered variables of its own. An
 * entry is three numbers of eight hex digits: the hashes of the name and of the value, and the
 * value's length. */
#include "proto/step/slurm_changes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/table.h"
#include "proto/util/text.h"

#define NOTE_VARIABLE "RANKENV_BEFORE_STEP_"

enum {
    DIGITS = 8,
    ENTRY_SIZE = 3 * DIGITS,
    PART_SIZE = 4000 * ENTRY_SIZE, /* under the limit for one variable */
    NAME_SIZE = sizeof NOTE_VARIABLE + 20,
};

struct note_entry {
    uint32_t name;
    uint32_t value;
    uint32_t length;
};

static const char *part_name(char name[NAME_SIZE], size_t part)
{
    snprintf(name, NAME_SIZE, NOTE_VARIABLE "%zu", part);
    return name;
}

static void drop_note(struct env *env)
{
    char name[NAME_SIZE];
    for (size_t part = 0; env_get(env, part_name(name, part)); part++)
        env_unset(env, name);
}

void slurm_changes_note(struct env *for_srun)
{
    char name[NAME_SIZE];
    struct buffer note = {0};
    struct env_variable variable;
    size_t part = 0;
    drop_note(for_srun);
    for (size_t cursor = 0; env_next(for_srun, &cursor, &variable);) {
        if (text_after(variable.name, NOTE_VARIABLE))
            continue;
        buffer_format(&note, "%08" PRIx32 "%08" PRIx32 "%08zx", (uint32_t)table_hash(variable.name),
                      (uint32_t)table_hash(variable.value), strlen(variable.value));
        if (note.size == PART_SIZE)
            env_set_buffer(for_srun, part_name(name, part++), &note);
    }
    env_set_buffer(for_srun, part_name(name, part), &note);
}

bool slurm_changes_are_known(const struct env *own)
{
    return env_get(own, NOTE_VARIABLE "0") != NULL;
}

static int compare_names(const void *a, const void *b)
{
    uint32_t first = ((const struct note_entry *)a)->name;
    uint32_t second = ((const struct note_entry *)b)->name;
    return (first > second) - (first < second);
}

static uint32_t parse_number(const char *text)
{
    char digits[DIGITS + 1] = "";
    memcpy(digits, text, DIGITS);
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* Appends the entries, sorted by name. */
static void read_note(const struct env *own, struct buffer *entries)
{
    char name[NAME_SIZE];
    for (size_t part = 0;; part++) {
        const char *text = env_get(own, part_name(name, part));
        if (!text)
            break;
        size_t size = strlen(text);
        for (size_t at = 0; at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
            struct note_entry entry = {
                .name = parse_number(text + at),
                .value = parse_number(text + at + DIGITS),
                .length = parse_number(text + at + 2 * DIGITS),
            };
            buffer_append(entries, &entry, sizeof entry);
        }
    }
    if (entries->size)
        qsort(entries->data, entries->size / sizeof(struct note_entry), sizeof(struct note_entry),
              compare_names);
}

static const struct note_entry *find_entry(const struct buffer *entries, const char *name)
{
    struct note_entry key = {.name = (uint32_t)table_hash(name)};
    if (entries->size == 0)
        return NULL;
    return bsearch(&key, entries->data, entries->size / sizeof key, sizeof key, compare_names);
}

/* Returns where the old value stands in the new one, at the start of an item of a list, or -1. */
static ssize_t find_old_value(const char *value, const struct note_entry *before)
{
    struct buffer candidate = {0};
    size_t size = strlen(value);
    ssize_t found = -1;
    if (before->length == 0)
        return -1;
    for (size_t at = 0; at + before->length <= size; at++) {
        if (at > 0 && !strchr(":;, ", value[at - 1]))
            continue;
        buffer_truncate(&candidate, 0);
        buffer_append(&candidate, value + at, before->length);
        if ((uint32_t)table_hash(buffer_text(&candidate)) == before->value) {
            found = (ssize_t)at;
            break;
        }
    }
    buffer_release(&candidate);
    return found;
}

/* Daemons may have been started from another PATH than this launch has. So where a prolog has put
 * text around the old value, the launch's own takes the place of that. */
static void set_changed(struct env *env, struct env_variable now, const struct note_entry *before)
{
    const char *launch_value = env_get(env, now.name);
    ssize_t at = launch_value ? find_old_value(now.value, before) : -1;
    if (at < 0) {
        env_set(env, now.name, now.value);
        return;
    }
    struct buffer text = {0};
    buffer_format(&text, "%.*s%s%s", (int)at, now.value, launch_value,
                  now.value + at + before->length);
    env_set_buffer(env, now.name, &text);
}

void slurm_changes_repeat(const struct env *own, struct env *env, bool (*wanted)(const char *name))
{
    struct buffer entries = {0};
    struct env_variable variable;
    read_note(own, &entries);
    /* What srun had and the step lacks was removed. */
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (!env_get(own, variable.name) && find_entry(&entries, variable.name) &&
            wanted(variable.name))
            env_unset(env, variable.name);
    for (size_t cursor = 0; env_next(own, &cursor, &variable);) {
        const struct note_entry *before = find_entry(&entries, variable.name);
        bool is_same = before && before->value == (uint32_t)table_hash(variable.value);
        if (is_same || text_after(variable.name, NOTE_VARIABLE) || !wanted(variable.name))
            continue;
        if (before)
            set_changed(env, variable, before);
        else
            env_set(env, variable.name, variable.value);
    }
    /* Setting a failed buffer marks `env` as out of memory. */
    if (entries.failed)
        env_set_buffer(env, NOTE_VARIABLE, &entries);
    buffer_release(&entries);
}
