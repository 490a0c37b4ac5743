/* An entry is three numbers of eight hex digits: the hashes of the name and of the value, and the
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

struct entry {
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

static int by_name(const void *a, const void *b)
{
    uint32_t first = ((const struct entry *)a)->name;
    uint32_t second = ((const struct entry *)b)->name;
    return (first > second) - (first < second);
}

static void read_note(const struct env *own, struct buffer *entries)
{
    char name[NAME_SIZE];
    const char *text;
    for (size_t part = 0; (text = env_get(own, part_name(name, part))); part++) {
        for (size_t at = 0, size = strlen(text); at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
            uint32_t numbers[3];
            for (size_t i = 0; i < 3; i++) {
                char digits[DIGITS + 1] = "";
                memcpy(digits, text + at + i * DIGITS, DIGITS);
                numbers[i] = (uint32_t)strtoul(digits, NULL, 16);
            }
            buffer_append(entries, &(struct entry){numbers[0], numbers[1], numbers[2]},
                          sizeof(struct entry));
        }
    }
    if (entries->size)
        qsort(entries->data, entries->size / sizeof(struct entry), sizeof(struct entry), by_name);
}

static const struct entry *find(const struct buffer *entries, const char *name)
{
    struct entry key = {.name = (uint32_t)table_hash(name)};
    return entries->size
               ? bsearch(&key, entries->data, entries->size / sizeof key, sizeof key, by_name)
               : NULL;
}

/* Daemons may have been started from another PATH than this launch has. So where a prolog has put
 * text around the old value, the launch's own takes the place of that. */
static void set_changed(struct env *env, struct env_variable now, const struct entry *before)
{
    struct buffer text = {0};
    const char *launches = env_get(env, now.name);
    size_t size = strlen(now.value);
    for (size_t at = 0; launches && before->length && at + before->length <= size; at++) {
        if (at > 0 && !strchr(":;, ", now.value[at - 1]))
            continue;
        buffer_truncate(&text, 0);
        buffer_append(&text, now.value + at, before->length);
        if ((uint32_t)table_hash(buffer_text(&text)) == before->value) {
            buffer_truncate(&text, 0);
            buffer_format(&text, "%.*s%s%s", (int)at, now.value, launches,
                          now.value + at + before->length);
            env_set_buffer(env, now.name, &text);
            return;
        }
    }
    buffer_release(&text);
    env_set(env, now.name, now.value);
}

void slurm_changes_repeat(const struct env *own, struct env *env, bool (*wanted)(const char *name))
{
    struct buffer entries = {0};
    struct env_variable variable;
    read_note(own, &entries);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (!env_get(own, variable.name) && find(&entries, variable.name) && wanted(variable.name))
            env_unset(env, variable.name);
    for (size_t cursor = 0; env_next(own, &cursor, &variable);) {
        const struct entry *before = find(&entries, variable.name);
        bool is_same = before && before->value == (uint32_t)table_hash(variable.value);
        if (is_same || text_after(variable.name, NOTE_VARIABLE) || !wanted(variable.name))
            continue;
        if (before)
            set_changed(env, variable, before);
        else
            env_set(env, variable.name, variable.value);
    }
    if (entries.failed)
        env_set_buffer(env, NOTE_VARIABLE, &entries);
    buffer_release(&entries);
}
