/* A change of order is told by the first pair of elements that stand the other way round. */
#include "client/cli/record/path_list.h"

#include <stdlib.h>
#include <string.h>

#include "proto/map/writer.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    MAX_NAMED = 5 /* of the elements that were added, and of those that were lost */
};

struct path_list {
    char *text;
    const char **elements;
    size_t count;
    struct table index;
};

bool path_list_is_one(const char *name, const char *value)
{
    static const char *const endings[] = {"PATH", "_DIRS", "LD_PRELOAD", "LOADEDMODULES"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        size_t length = strlen(endings[i]);
        if (strlen(name) >= length && strcmp(name + strlen(name) - length, endings[i]) == 0)
            return strchr(value, ':') || i > 1 || strstr(name, "LIBRARY_PATH") ||
                   strcmp(name, "PYTHONPATH") == 0;
    }
    return *value == '/' && strstr(value, ":/");
}

static struct path_list split_list(const char *value)
{
    struct path_list list = {.text = xstrdup(value)};
    list.elements = xcalloc(strlen(value) + 1, sizeof *list.elements);
    for (char *rest = *value ? list.text : NULL; rest;) {
        char *element = strsep(&rest, ":");
        if (table_get(&list.index, element))
            continue;
        check_oom_status(table_put(&list.index, element, element));
        list.elements[list.count++] = element;
    }
    return list;
}

static void release_list(struct path_list *list)
{
    free(list->text);
    free(list->elements);
    table_release(&list->index);
}

void path_list_without_repeats(const char *value, struct buffer *out)
{
    struct path_list list = split_list(value);
    for (size_t i = 0; i < list.count; i++)
        buffer_format(out, "%s:", list.elements[i]);
    release_list(&list);
}

static void add_element(struct buffer *out, const char *before, const char *element)
{
    buffer_add_text(out, before);
    if (*element)
        writer_quote_value(out, element);
    else
        buffer_add_text(out, "an empty element");
}

/* Returns the place of the first element from `place` on that `other` has too, or the count. */
static size_t next_shared(const struct path_list *list, size_t place, const struct path_list *other)
{
    while (place < list->count && !table_get(&other->index, list->elements[place]))
        place++;
    return place;
}

/* Names the elements of `list` that `other` lacks. With `with_places`, it says where they stand. */
static void describe_extras(const struct path_list *list, const struct path_list *other,
                            const char *verb, bool with_places, struct buffer *out)
{
    size_t extras = 0;
    bool continues_run = false;
    for (size_t i = 0; i < list->count; i++) {
        if (table_get(&other->index, list->elements[i]) || ++extras > MAX_NAMED)
            continue;
        if (!continues_run)
            buffer_format(out, "%s%s", out->size ? "; " : "", verb);
        add_element(out, continues_run ? " and " : " ", list->elements[i]);
        size_t shared = next_shared(list, i, other);
        continues_run = !with_places || (shared > i + 1 && extras < MAX_NAMED);
        if (!continues_run && shared < list->count)
            add_element(out, ", ahead of ", list->elements[shared]);
        else if (!continues_run && next_shared(list, 0, other) < list->count)
            buffer_add_text(out, ", at the end");
    }
    if (extras > MAX_NAMED)
        buffer_format(out, ", and %zu more", extras - MAX_NAMED);
}

static void describe_order(const struct path_list *list, const struct path_list *usual,
                           struct buffer *out)
{
    size_t ours = next_shared(list, 0, usual);
    size_t theirs = next_shared(usual, 0, list);
    while (ours < list->count && strcmp(list->elements[ours], usual->elements[theirs]) == 0) {
        ours = next_shared(list, ours + 1, usual);
        theirs = next_shared(usual, theirs + 1, list);
    }
    if (ours == list->count)
        return;
    add_element(out, out->size ? "; has " : "has ", list->elements[ours]);
    add_element(out, " ahead of ", usual->elements[theirs]);
}

void path_list_describe(const char *usual_value, const char *value, struct buffer *out)
{
    struct path_list usual = split_list(usual_value);
    struct path_list list = split_list(value);
    struct buffer text = {0};
    describe_extras(&list, &usual, "also has", true, &text);
    describe_extras(&usual, &list, "lacks", false, &text);
    describe_order(&list, &usual, &text);
    buffer_add_text(out, text.size ? xbuffer_text(&text) : "differs only in what it repeats");
    buffer_release(&text);
    release_list(&list);
    release_list(&usual);
}
