#include "proto/map/undo.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/arena.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

/* A note has "HASH.ORDINAL-COPIES/" for each added element: which occurrence of its text it is, and
 * how many the list had. Where fewer are left, a script has removed duplicates, and the one that
 * remains may be the old list's own. */

enum {
    KEY_SIZE = sizeof "01234567.4294967295"
};

struct element {
    const char *text;
    uint32_t ordinal;
    uint32_t copies;       /* only in `first` */
    struct element *first; /* with this text */
    struct element *next;
};

/* Returns at least one element, or NULL if memory runs out. */
static struct element *split(const char *list, const char *separator, struct arena *arena)
{
    struct table by_text = {0};
    struct element *head = NULL;
    struct element **link = &head;
    while (list) {
        const char *end = strstr(list, separator);
        struct element *element = arena_alloc(arena, sizeof *element);
        const char *text = arena_copy(arena, list, end ? (size_t)(end - list) : strlen(list));
        struct element *first = text ? table_get(&by_text, text) : NULL;
        if (!element || !text || (!first && table_put(&by_text, text, element) < 0)) {
            head = NULL;
            break;
        }
        *element = (struct element){.text = text, .first = first ? first : element};
        element->ordinal = element->first->copies++;
        *link = element;
        link = &element->next;
        list = end ? end + strlen(separator) : NULL;
    }
    table_release(&by_text);
    return head;
}

static const char *key_of(const struct element *element, char key[KEY_SIZE])
{
    snprintf(key, KEY_SIZE, "%" PRIx32 ".%" PRIu32, (uint32_t)table_hash(element->text),
             element->ordinal);
    return key;
}

static const struct element *skip_empty(const struct element *element)
{
    while (element && !*element->text)
        element = element->next;
    return element;
}

static void elements_note_added(struct buffer *note, const char *list, const char *kept,
                                const char *separator)
{
    char key[KEY_SIZE];
    struct arena arena = {0};
    size_t start = note->size;
    const struct element *element = split(list, separator, &arena);
    const struct element *old = split(kept, separator, &arena);
    note->failed |= !element || !old;
    old = skip_empty(old);
    for (; (element = skip_empty(element)); element = element->next) {
        if (old && strcmp(old->text, element->text) == 0)
            old = skip_empty(old->next);
        else
            buffer_format(note, "%s-%" PRIu32 "/", key_of(element, key), element->first->copies);
    }
    if (old)
        buffer_truncate(note, start);
    arena_release(&arena);
}

static void elements_remove_added(struct buffer *out, const char *list, char *note,
                                  const char *separator)
{
    char key[KEY_SIZE];
    struct arena arena = {0};
    struct table copies_by_key = {0};
    while (note && *note) {
        char *copies = strsep(&note, "/");
        const char *name = strsep(&copies, "-");
        out->failed |= copies && table_put(&copies_by_key, name, copies) < 0;
    }
    const struct element *element = split(list, separator, &arena);
    out->failed |= !element;
    for (const char *between = ""; element; element = element->next) {
        int64_t copies = text_number(table_get(&copies_by_key, key_of(element, key)), UINT32_MAX);
        if (copies >= 0 && element->first->copies >= copies)
            continue;
        buffer_format(out, "%s%s", between, element->text);
        between = separator;
    }
    table_release(&copies_by_key);
    arena_release(&arena);
}

/* An entry is NAME:HASH:LENGTH:SEPARATOR:DEFAULT:ADDED[:BEFORE] and a comma, with all text
 * armoured. HASH is 0 for a removal. LENGTH is that of a value built around the old one, or 0.
 * ADDED is a note of elements.h. Where the new value holds the old one, BEFORE is @OFFSET+LENGTH,
 * and so is DEFAULT where it holds a default in place of an empty one. */

enum {
    PART_SIZE = 100000, /* under the limit for one variable */
    MAX_ID_LENGTH = 32,
    COPY_SIZE = 64,
    LABEL_SIZE = 96,
    MAX_BYTES_HASHED = 64 * 1024 * 1024, /* in the search for one value */
};

struct entry {
    struct buffer name;
    uint64_t hash;
    size_t length;
    struct buffer separator;
    const char *fallback; /* these three as they are written */
    char *added;
    const char *before; /* NULL for unset */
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

/* Returns whether `part` is in `whole`, and isn't empty. */
static bool note_place(struct buffer *record, const char *start, const char *whole,
                       const char *part)
{
    const char *within = part && *part && whole ? strstr(whole, part) : NULL;
    if (within)
        buffer_format(record, "%s@%td+%zu", start, within - whole, strlen(part));
    return within != NULL;
}

void undo_note(struct buffer *record, const struct undo_change *change)
{
    const char *before = change->before;
    const char *after = change->after;
    const char *separator = after ? change->separator : NULL;
    text_escape(record, change->name);
    buffer_format(record, ":%" PRIx64 ":%zu:", hash_of(after), separator ? strlen(after) : 0);
    text_escape(record, separator ? separator : "");
    buffer_add_char(record, ':');
    if (separator && (!before || !*before))
        note_place(record, "", after, change->kept);
    buffer_add_char(record, ':');
    if (separator && *separator)
        elements_note_added(record, after, change->kept ? change->kept : "", separator);
    if (!note_place(record, ":", after, before) && before && (!change->secret || !*before)) {
        buffer_add_char(record, ':');
        text_escape(record, before);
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

static bool has_old_value(const struct entry *entry)
{
    return entry->before && *entry->before;
}

/* A script may extend a value by another separator than the map's, or by none. That is believed
 * only around a text with the old value in it, since a short one may occur by chance. */
static bool is_whole_elements(const char *value, size_t start, size_t end,
                              const struct entry *entry)
{
    const char *others = has_old_value(entry) ? ":;, \t\n" : "";
    const char *separator = buffer_text(&entry->separator);
    size_t size = entry->separator.size;
    if (size == 0 && !has_old_value(entry))
        return (start == 0 || !strchr(TEXT_ALPHANUMERIC, value[start - 1])) &&
               (!value[end] || !strchr(TEXT_ALPHANUMERIC, value[end]));
    bool begins = start == 0 || strchr(others, value[start - 1]) ||
                  (start >= size && memcmp(value + start - size, separator, size) == 0);
    return begins &&
           (!value[end] || strchr(others, value[end]) || text_after(value + end, separator));
}

/* Where in `value` the text stands that the map made, or NULL. */
static char *find_span(char *value, const struct entry *entry)
{
    size_t size = strlen(value);
    size_t hashed = 0;
    for (size_t at = 0; at + entry->length <= size && hashed < MAX_BYTES_HASHED; at++) {
        size_t end = at + entry->length;
        if (!is_whole_elements(value, at, end, entry))
            continue;
        char kept = value[end];
        value[end] = '\0';
        bool found = hash_of(value + at) == entry->hash;
        value[end] = kept;
        if (found)
            return value + at;
        hashed += entry->length;
    }
    return NULL;
}

/* `old` is a BEFORE or a DEFAULT, and `made` the text that the map made, of `size` bytes. */
static int add_old(struct buffer *out, const char *old, const char *made, size_t size)
{
    char *plus;
    if (!old)
        return 0;
    if (*old != '@')
        return text_unescape(out, old, strlen(old));
    size_t offset = strtoul(old + 1, &plus, 10);
    int64_t length = *plus == '+' ? text_number(plus + 1, INT32_MAX) : -1;
    if (length < 0 || offset > size || (size_t)length > size - offset)
        return -1;
    return buffer_append(out, made + offset, (size_t)length);
}

/* A default stays, for the script has built on it, and the map will now find the variable set. */
static int replace_span(struct buffer *out, const char *value, const char *span,
                        const struct entry *entry)
{
    const char *old = has_old_value(entry) ? entry->before : entry->fallback;
    const char *rest = span + entry->length;
    size_t kept = (size_t)(span - value);
    /* Where nothing takes its place, one separator goes with it. */
    if (!*old && *rest)
        rest += entry->separator.size;
    else if (!*old)
        kept -= entry->separator.size;
    buffer_append(out, value, kept);
    int result = add_old(out, old, span, entry->length);
    buffer_add_text(out, rest);
    return result;
}

static int revert_within(struct env *env, const struct entry *entry)
{
    struct buffer reverted = {0};
    char *value = strdup(env_get(env, entry->name.data));
    if (!value)
        return -1;
    const char *span = find_span(value, entry);
    int result = 0;
    if (span)
        result = replace_span(&reverted, value, span, entry);
    else if (entry->separator.size)
        elements_remove_added(&reverted, value, entry->added, entry->separator.data);
    else
        buffer_add_text(&reverted, value);
    env_set_buffer(env, entry->name.data, &reverted);
    free(value);
    return result;
}

static int revert_entry(struct env *env, const struct entry *entry)
{
    struct buffer before = {0};
    const char *now = env_get(env, entry->name.data);
    if (hash_of(now) != entry->hash)
        return now && entry->length > 0 ? revert_within(env, entry) : 0;
    int result = add_old(&before, entry->before, now ? now : "", now ? strlen(now) : 0);
    if (result == 0)
        env_set(env, entry->name.data, entry->before ? buffer_text(&before) : NULL);
    buffer_release(&before);
    return result;
}

static int read_and_revert(struct env *env, char *text)
{
    struct entry entry = {0};
    const char *name = strsep(&text, ":");
    const char *hash = strsep(&text, ":");
    int64_t length = text_number(strsep(&text, ":"), INT32_MAX);
    const char *separator = strsep(&text, ":");
    entry.fallback = strsep(&text, ":");
    entry.added = strsep(&text, ":");
    int result = -1;
    if (length >= 0 && entry.added && text_unescape(&entry.name, name, strlen(name)) == 0 &&
        entry.name.size && text_unescape(&entry.separator, separator, strlen(separator)) == 0) {
        entry.hash = strtoull(hash, NULL, 16);
        entry.length = (size_t)length;
        entry.before = text;
        result = revert_entry(env, &entry);
    }
    buffer_release(&entry.name);
    buffer_release(&entry.separator);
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
        result = rest ? read_and_revert(env, entry) : -1;
    }
    buffer_release(&record);
    return result;
}

void undo_revert_all(struct env *env, const char *innermost_id)
{
    struct env_variable variable;
    undo_revert(env, undo_label(innermost_id).text);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);) {
        const char *id = text_after(variable.name, UNDO_PREFIX);
        if (id && !strchr(id, '_'))
            undo_revert(env, undo_label(id).text);
    }
}

void undo_mark_command(struct env *env, const char *id)
{
    struct buffer ids = {0};
    const char *outer = env_get(env, UNDO_COMMAND_VARIABLE);
    buffer_format(&ids, "%s%s%s", id, outer ? "," : "", outer ? outer : "");
    env_set_buffer(env, UNDO_COMMAND_VARIABLE, &ids);
}

int undo_revert_command(struct env *env, struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    const char *ids = env_get(env, UNDO_COMMAND_VARIABLE);
    env_unset(env, UNDO_COMMAND_VARIABLE);
    for (; ids; ids = strchr(ids, ','), ids += ids != NULL) {
        text_copy(id, sizeof id, ids);
        struct undo_label label = undo_label(id);
        if (undo_revert(env, label.text) < 0)
            return error_set(error, UNDO_DAMAGED, label.text);
    }
    return 0;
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
        if (id && !strchr(id, '_') && strlen(id) <= MAX_ID_LENGTH)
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
