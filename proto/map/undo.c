#include "proto/map/undo.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/table.h"
#include "proto/base/text.h"

/* An entry is NAME:HASH:LENGTH[:BEFORE] and a comma, with names and values armoured. HASH is 0 for
 * a removal. LENGTH is that of an extended list, or 0. */

enum {
    PART_SIZE = 100000, /* under the limit for one variable */
    LONGEST_ID = 32,
    COPY_SIZE = 64,
    LABEL_SIZE = 96,
    MOST_ELEMENTS_TRIED = 256,
};

static uint64_t hash_of(const char *value)
{
    return value ? table_hash(value) | 1 : 0;
}

struct undo_label undo_label(const char *id)
{
    struct undo_label label;
    snprintf(label.text, sizeof label.text, UNDO_PREFIX "%s", id);
    return label;
}

void undo_note(struct buffer *record, const char *name, const char *before, const char *after,
               bool extended)
{
    text_armour(record, name);
    buffer_format(record, ":%" PRIx64 ":%zu", hash_of(after),
                  extended && after ? strlen(after) : 0);
    if (before) {
        buffer_add_char(record, ':');
        text_armour(record, before);
    }
    buffer_add_char(record, ',');
}

static const char *part_name(char name[LABEL_SIZE], const char *label, size_t part)
{
    snprintf(name, LABEL_SIZE, "%s_%zu", label, part);
    return part ? name : label;
}

void undo_store(struct env *env, const char *label, const struct buffer *record)
{
    char name[LABEL_SIZE];
    for (size_t at = 0; at < record->size; at += PART_SIZE) {
        char *end = record->data + (record->size - at > PART_SIZE ? at + PART_SIZE : record->size);
        char kept = *end;
        *end = '\0';
        env_set(env, part_name(name, label, at / PART_SIZE), record->data + at);
        *end = kept;
    }
}

/* Where, among the elements of `list`, the `length` bytes with this hash stand; or NULL. */
static char *find_span(char *list, size_t length, uint64_t hash)
{
    char *start = list;
    for (int tried = 0; start && strlen(start) >= length && tried < MOST_ELEMENTS_TRIED; tried++) {
        char kept = start[length];
        start[length] = '\0';
        bool found = (kept == ':' || !kept) && hash_of(start) == hash;
        start[length] = kept;
        if (found)
            return start;
        start = strchr(start, ':');
        if (start)
            start++;
    }
    return NULL;
}

static int revert_within(struct env *env, const char *name, size_t length, uint64_t hash,
                         const char *before)
{
    struct buffer value = {0};
    char *list = strdup(env_get(env, name));
    const char *span = list ? find_span(list, length, hash) : NULL;
    if (span) {
        const char *after = span + length;
        size_t kept = (size_t)(span - list);
        if (!*before && *after)
            after++;
        else if (!*before)
            kept--;
        buffer_format(&value, "%.*s%s%s", (int)kept, list, before, after);
        env_set(env, name, buffer_text(&value));
    }
    int result = !list || value.failed ? -1 : 0;
    buffer_release(&value);
    free(list);
    return result;
}

static int revert_entry(struct env *env, char *entry)
{
    struct buffer name = {0};
    struct buffer before = {0};
    const char *armoured_name = strsep(&entry, ":");
    const char *hash_text = strsep(&entry, ":");
    int64_t length = text_number(strsep(&entry, ":"), INT32_MAX);
    int result = -1;
    if (length >= 0 && text_unarmour(&name, armoured_name, strlen(armoured_name)) == 0 &&
        name.size && (!entry || text_unarmour(&before, entry, strlen(entry)) == 0)) {
        uint64_t hash = strtoull(hash_text, NULL, 16);
        const char *now = env_get(env, name.data);
        result = 0;
        if (hash_of(now) == hash)
            env_set(env, name.data, entry ? buffer_text(&before) : NULL);
        else if (now && length > 0)
            result = revert_within(env, name.data, (size_t)length, hash, buffer_text(&before));
    }
    buffer_release(&name);
    buffer_release(&before);
    return result;
}

static void gather(const struct env *env, const char *label, struct buffer *record)
{
    char name[LABEL_SIZE];
    const char *text;
    for (size_t part = 0; (text = env_get(env, part_name(name, label, part))); part++)
        buffer_add_text(record, text);
}

static void discard(struct env *env, const char *label)
{
    char name[LABEL_SIZE];
    for (size_t part = 0; env_get(env, part_name(name, label, part)); part++)
        env_unset(env, part_name(name, label, part));
}

int undo_revert(struct env *env, const char *label)
{
    struct buffer record = {0};
    gather(env, label, &record);
    discard(env, label);
    int result = record.failed ? -1 : 0;
    for (char *rest = record.data; result == 0 && rest && *rest;) {
        char *entry = strsep(&rest, ",");
        result = rest ? revert_entry(env, entry) : -1;
    }
    buffer_release(&record);
    return result;
}

/* Removals stay behind: where a variable is missing on arrival, it was simply not forwarded. */
static void carry_record(struct env *env, const char *label, const char *carrier,
                         struct buffer *names)
{
    struct buffer record = {0};
    struct buffer kept = {0};
    char copy[COPY_SIZE];
    char name[LABEL_SIZE];
    gather(env, label, &record);
    for (char *rest = record.data; rest && *rest;) {
        const char *entry = strsep(&rest, ",");
        if (!text_after(entry + strcspn(entry, ":"), ":0:"))
            buffer_format(&kept, "%s,", entry);
    }
    snprintf(copy, sizeof copy, "%s%s", carrier, label);
    discard(env, copy);
    undo_store(env, copy, &kept);
    for (size_t part = 0; names && env_get(env, part_name(name, copy, part)); part++)
        buffer_format(names, "%s,", part_name(name, copy, part));
    kept.failed |= record.failed;
    if (kept.failed)
        env_set_buffer(env, copy, &kept);
    buffer_release(&record);
    buffer_release(&kept);
}

void undo_carry(struct env *env, const char *carrier, struct buffer *names)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);) {
        const char *id = text_after(variable.name, UNDO_PREFIX);
        if (id && !strchr(id, '_') && strlen(id) <= LONGEST_ID)
            carry_record(env, variable.name, carrier, names);
    }
}

int undo_revert_carried(struct env *env, const char *label)
{
    static const char *const carriers[] = {"", UNDO_BY_SLURM, UNDO_BY_OPEN_MPI};
    bool reverted = false;
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(carriers); i++) {
        char copy[COPY_SIZE];
        snprintf(copy, sizeof copy, "%s%s", carriers[i], label);
        if (!reverted && env_get(env, copy)) {
            result = undo_revert(env, copy);
            reverted = true;
        }
        discard(env, copy);
    }
    return result;
}
