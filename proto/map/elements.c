/* A note has "HASH.ORDINAL-COPIES/" for each added element: which occurrence of its text it is, and
 * how many the list had. Where fewer are left, a script has removed duplicates, and the one that
 * remains may be the old list's own. */
#include "proto/map/elements.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/arena.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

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

void elements_note_added(struct buffer *note, const char *list, const char *kept,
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

void elements_remove_added(struct buffer *out, const char *list, char *note, const char *separator)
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
