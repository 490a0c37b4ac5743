/* A record is a run of entries, each ended by a comma, with all text escaped by text_escape:
 *
 *     NAME:HASH:LENGTH:SEPARATOR:DEFAULT:ADDED[:BEFORE]
 *
 * HASH is that of the new value, or 0 for a removal. LENGTH is that of a value built around the
 * old one, or 0. Where the new value holds the old one, BEFORE is @OFFSET+LENGTH, and so is
 * DEFAULT where it holds a default in place of an empty one.
 *
 * ADDED lets the elements that a map added to a list be taken out after a script has edited the
 * list, as `module load` and `conda activate` do. It has "HASH.ORDINAL-COPIES/" for each of
 * them: which occurrence of its text it is, and how many the list had. Where fewer are left, a
 * script has removed duplicates, and the one that remains may be the old list's own. */
#include "proto/map/undo.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/util/arena.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    PART_SIZE = 100000,                      /* of a record; under the limit for one variable */
    MAX_ID_LENGTH = 32,                      /* of a map whose record is carried */
    COPY_LABEL_SIZE = 64,                    /* for a carrier and a label */
    PART_NAME_SIZE = 96,                     /* for those and the number of a part */
    MAX_BYTES_HASHED = 64 * 1024 * 1024,     /* in the search for one value */
    KEY_SIZE = sizeof "01234567.4294967295", /* for an element's HASH.ORDINAL */
};

struct list_element {
    const char *text;
    uint32_t ordinal;           /* how many with this text came before it */
    uint32_t copies;            /* how many have this text; kept only in `first` */
    struct list_element *first; /* with this text */
    struct list_element *next;
};

/* Returns at least one element, or NULL if memory runs out. */
static struct list_element *split_list(const char *list, const char *separator, struct arena *arena)
{
    struct table by_text = {0};
    struct list_element *head = NULL;
    struct list_element **link = &head;
    while (list) {
        const char *end = strstr(list, separator);
        struct list_element *element = arena_alloc(arena, sizeof *element);
        const char *text = arena_copy(arena, list, end ? (size_t)(end - list) : strlen(list));
        if (!element || !text) {
            head = NULL;
            break;
        }
        struct list_element *first = table_get(&by_text, text);
        if (!first && table_put(&by_text, text, element) < 0) {
            head = NULL;
            break;
        }
        *element = (struct list_element){.text = text, .first = first ? first : element};
        element->ordinal = element->first->copies++;
        *link = element;
        link = &element->next;
        list = end ? end + strlen(separator) : NULL;
    }
    table_release(&by_text);
    return head;
}

static const char *element_key(const struct list_element *element, char key[KEY_SIZE])
{
    snprintf(key, KEY_SIZE, "%" PRIx32 ".%" PRIu32, (uint32_t)table_hash(element->text),
             element->ordinal);
    return key;
}

static const struct list_element *skip_empty(const struct list_element *element)
{
    while (element && !*element->text)
        element = element->next;
    return element;
}

/* Appends an entry's ADDED, for the elements that `list` has beyond those of `kept`. It is empty
 * unless `list` has all of `kept` in order. `separator` is not empty. */
static void write_added_elements(struct buffer *added, const char *list, const char *kept,
                                 const char *separator)
{
    char key[KEY_SIZE];
    struct arena arena = {0};
    size_t start = added->size;
    const struct list_element *element = split_list(list, separator, &arena);
    const struct list_element *old = split_list(kept, separator, &arena);
    added->failed |= !element || !old;
    old = skip_empty(old);
    for (element = skip_empty(element); element; element = skip_empty(element->next)) {
        if (old && strcmp(old->text, element->text) == 0)
            old = skip_empty(old->next);
        else
            buffer_format(added, "%s-%" PRIu32 "/", element_key(element, key),
                          element->first->copies);
    }
    if (old)
        buffer_truncate(added, start);
    arena_release(&arena);
}

/* Appends `list` without the elements that an entry's ADDED names. `added` is split in place. */
static void remove_added_elements(struct buffer *out, const char *list, char *added,
                                  const char *separator)
{
    char key[KEY_SIZE];
    struct arena arena = {0};
    struct table copies_by_key = {0};
    while (added && *added) {
        char *copies = strsep(&added, "/");
        const char *name = strsep(&copies, "-");
        if (copies && table_put(&copies_by_key, name, copies) < 0)
            out->failed = true;
    }
    const struct list_element *element = split_list(list, separator, &arena);
    out->failed |= !element;
    const char *between = "";
    for (; element; element = element->next) {
        int64_t copies =
            text_number(table_get(&copies_by_key, element_key(element, key)), UINT32_MAX);
        if (copies >= 0 && element->first->copies >= copies)
            continue;
        buffer_format(out, "%s%s", between, element->text);
        between = separator;
    }
    table_release(&copies_by_key);
    arena_release(&arena);
}

struct undo_entry {
    struct buffer name;
    uint64_t hash;
    size_t length;
    struct buffer separator;
    /* DEFAULT, ADDED and BEFORE, as they are written. */
    const char *fallback;
    char *added;
    const char *before; /* NULL for unset */
};

/* Never 0 for a value that is set. */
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

/* Appends `prefix` and @OFFSET+LENGTH if `part` is in `whole` and isn't empty. Returns whether it
 * did. Either text may be NULL. */
static bool write_position(struct buffer *record, const char *prefix, const char *whole,
                           const char *part)
{
    if (!whole || !part || !*part)
        return false;
    const char *within = strstr(whole, part);
    if (!within)
        return false;
    buffer_format(record, "%s@%td+%zu", prefix, within - whole, strlen(part));
    return true;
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
        write_position(record, "", after, change->kept);
    buffer_add_char(record, ':');
    if (separator && *separator)
        write_added_elements(record, after, change->kept ? change->kept : "", separator);
    bool is_within_after = write_position(record, ":", after, before);
    if (!is_within_after && before && (!change->secret || !*before)) {
        buffer_add_char(record, ':');
        text_escape(record, before);
    }
    buffer_add_char(record, ',');
}

static const char *part_name(char name[PART_NAME_SIZE], const char *label, size_t part)
{
    snprintf(name, PART_NAME_SIZE, "%s_%zu", label, part);
    return part ? name : label;
}

void undo_store(struct env *env, const char *label, const struct buffer *record)
{
    char name[PART_NAME_SIZE];
    for (size_t at = 0; at < record->size; at += PART_SIZE) {
        char *end = record->data + MIN(at + PART_SIZE, record->size);
        char saved = *end;
        *end = '\0';
        env_set(env, part_name(name, label, at / PART_SIZE), record->data + at);
        *end = saved;
    }
}

static bool has_old_value(const struct undo_entry *entry)
{
    return entry->before && *entry->before;
}

/* Whether the bytes from `start` to `end` begin and end where elements do. A script may extend a
 * value by another separator than the map's, or by none. Other separators count only around a
 * text with the old value in it, since a short text may occur by chance. */
static bool is_whole_elements(const char *value, size_t start, size_t end,
                              const struct undo_entry *entry)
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

/* Returns where in `value` the text stands that the map made, or NULL. Only its hash and length
 * are known, so each place is tried. */
static char *find_span(char *value, const struct undo_entry *entry)
{
    size_t size = strlen(value);
    size_t hashed = 0;
    for (size_t at = 0; at + entry->length <= size && hashed < MAX_BYTES_HASHED; at++) {
        size_t end = at + entry->length;
        if (!is_whole_elements(value, at, end, entry))
            continue;
        char saved = value[end];
        value[end] = '\0';
        bool found = hash_of(value + at) == entry->hash;
        value[end] = saved;
        if (found)
            return value + at;
        hashed += entry->length;
    }
    return NULL;
}

/* Appends the text that `old`, a BEFORE or a DEFAULT, stands for. `made` is the text that the
 * map made, of `size` bytes. Returns -1 if `old` is damaged. */
static int append_old_value(struct buffer *out, const char *old, const char *made, size_t size)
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

/* Appends `value` with the old value in place of the map's text at `span`. A default stays, for
 * the script has built on it, and the map will now find the variable set. */
static int replace_span(struct buffer *out, const char *value, const char *span,
                        const struct undo_entry *entry)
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
    int result = append_old_value(out, old, span, entry->length);
    buffer_add_text(out, rest);
    return result;
}

/* Takes the map's part out of a value that has been changed since. */
static int revert_within(struct env *env, const struct undo_entry *entry)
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
        remove_added_elements(&reverted, value, entry->added, entry->separator.data);
    else
        buffer_add_text(&reverted, value);
    env_set_buffer(env, entry->name.data, &reverted);
    free(value);
    return result;
}

static int revert_entry(struct env *env, const struct undo_entry *entry)
{
    struct buffer before = {0};
    const char *now = env_get(env, entry->name.data);
    if (hash_of(now) != entry->hash) {
        /* A later change stands, unless it may have built on the map's extension. */
        if (!now || entry->length == 0)
            return 0;
        return revert_within(env, entry);
    }
    int result = append_old_value(&before, entry->before, now ? now : "", now ? strlen(now) : 0);
    if (result == 0)
        env_set(env, entry->name.data, entry->before ? buffer_text(&before) : NULL);
    buffer_release(&before);
    return result;
}

/* Splits `text` in place. The caller releases the entry's buffers, even after a failure. */
static int parse_entry(char *text, struct undo_entry *entry)
{
    const char *name = strsep(&text, ":");
    const char *hash = strsep(&text, ":");
    int64_t length = text_number(strsep(&text, ":"), INT32_MAX);
    const char *separator = strsep(&text, ":");
    entry->fallback = strsep(&text, ":");
    entry->added = strsep(&text, ":");
    entry->before = text;
    if (length < 0 || !entry->added)
        return -1;
    if (text_unescape(&entry->name, name, strlen(name)) < 0 || !entry->name.size)
        return -1;
    entry->hash = strtoull(hash, NULL, 16);
    entry->length = (size_t)length;
    return text_unescape(&entry->separator, separator, strlen(separator));
}

static int parse_and_revert(struct env *env, char *text)
{
    struct undo_entry entry = {0};
    int result = parse_entry(text, &entry);
    if (result == 0)
        result = revert_entry(env, &entry);
    buffer_release(&entry.name);
    buffer_release(&entry.separator);
    return result;
}

static void load_record(const struct env *env, const char *label, struct buffer *record)
{
    char name[PART_NAME_SIZE];
    for (size_t part = 0;; part++) {
        const char *text = env_get(env, part_name(name, label, part));
        if (!text)
            return;
        buffer_add_text(record, text);
    }
}

static void remove_record(struct env *env, const char *label)
{
    char name[PART_NAME_SIZE];
    for (size_t part = 0; env_get(env, part_name(name, label, part)); part++)
        env_unset(env, part_name(name, label, part));
}

int undo_revert(struct env *env, const char *label)
{
    struct buffer record = {0};
    load_record(env, label, &record);
    remove_record(env, label);
    int result = -1;
    if (record.failed)
        goto out;
    for (char *rest = record.data; rest && *rest;) {
        char *entry = strsep(&rest, ",");
        if (!rest)
            goto out; /* the record was cut short */
        if (parse_and_revert(env, entry) < 0)
            goto out;
    }
    result = 0;
out:
    buffer_release(&record);
    return result;
}

/* Returns the map's id if the variable is the first part of a record, or else NULL. */
static const char *record_id(const char *name)
{
    const char *id = text_after(name, UNDO_PREFIX);
    return id && !strchr(id, '_') ? id : NULL;
}

void undo_revert_all(struct env *env, const char *innermost_id)
{
    struct env_variable variable;
    undo_revert(env, undo_label(innermost_id).text);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);) {
        const char *id = record_id(variable.name);
        if (id)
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
    while (ids) {
        text_copy(id, sizeof id, ids);
        struct undo_label label = undo_label(id);
        if (undo_revert(env, label.text) < 0)
            return error_set(error, UNDO_DAMAGED, label.text);
        const char *comma = strchr(ids, ',');
        ids = comma ? comma + 1 : NULL;
    }
    return 0;
}

/* Removals stay behind: where a variable is missing on arrival, it was simply not forwarded. */
static void carry_record(struct env *env, const char *label, const char *carrier,
                         struct buffer *names)
{
    struct buffer record = {0};
    struct buffer kept = {0};
    char copy[COPY_LABEL_SIZE];
    char name[PART_NAME_SIZE];
    load_record(env, label, &record);
    for (char *rest = record.data; rest && *rest;) {
        const char *entry = strsep(&rest, ",");
        if (!text_after(entry + strcspn(entry, ":"), ":0:"))
            buffer_format(&kept, "%s,", entry);
    }
    snprintf(copy, sizeof copy, "%s%s", carrier, label);
    remove_record(env, copy);
    undo_store(env, copy, &kept);
    for (size_t part = 0; names && env_get(env, part_name(name, copy, part)); part++)
        buffer_format(names, "%s,", part_name(name, copy, part));
    kept.failed |= record.failed;
    if (kept.failed)
        env_set_buffer(env, copy, &kept); /* which fails the environment too */
    buffer_release(&record);
    buffer_release(&kept);
}

void undo_carry(struct env *env, const char *carrier, struct buffer *names)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);) {
        const char *id = record_id(variable.name);
        if (id && strlen(id) <= MAX_ID_LENGTH)
            carry_record(env, variable.name, carrier, names);
    }
}

int undo_revert_carried(struct env *env, const char *label)
{
    static const char *const carriers[] = {"", UNDO_BY_SLURM, UNDO_BY_OPEN_MPI};
    bool reverted = false;
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(carriers); i++) {
        char copy[COPY_LABEL_SIZE];
        snprintf(copy, sizeof copy, "%s%s", carriers[i], label);
        if (!reverted && env_get(env, copy)) {
            result = undo_revert(env, copy);
            reverted = true;
        }
        remove_record(env, copy);
    }
    return result;
}
