/* A JSON object of variables. jansson reads each name and string; the object is walked here, so
 * that a rule knows its line and a number keeps its spelling (3.10 stays 3.10). */
#include <jansson.h>
#include <string.h>

#include "proto/map/reading.h"

struct walk {
    struct map_reader *reader;
    char *next;
    const char *end;
    struct error *error;
};

static void skip_space(struct walk *walk)
{
    for (; *walk->next && strchr(" \t\n", *walk->next); walk->next++)
        walk->reader->place.origin.line += *walk->next == '\n';
}

static bool take(struct walk *walk, char mark)
{
    skip_space(walk);
    bool found = *walk->next == mark;
    walk->next += found;
    return found;
}

static json_t *read_string(struct walk *walk)
{
    json_error_t fault;
    json_t *string = json_loadb(walk->next, (size_t)(walk->end - walk->next),
                                JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &fault);
    if (string) {
        walk->next += fault.position;
        return string;
    }
    /* jansson's own message quotes the text, which may be secret. */
    enum json_error_code code = json_error_code(&fault);
    error_set(walk->error, "%s",
              code == json_error_invalid_utf8     ? "JSON must be UTF-8, and this string is not"
              : code == json_error_null_character ? "no variable can hold \\u0000"
              : code == json_error_out_of_memory  ? "out of memory"
                                                 : "a string has a bad escape or no closing quote");
    return NULL;
}

static int read_bare_value(struct walk *walk, const char *name)
{
    char *text = walk->next;
    walk->next += strcspn(text, ",} \t\n");
    char after = *walk->next;
    *walk->next = '\0';
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    int result;
    if (!value)
        result = error_set(walk->error, "the value of %.80s needs double quotes", name);
    else if (json_is_null(value))
        result = map_reader_add(walk->reader, MAP_UNSET, name, NULL, walk->error);
    else
        result = map_reader_add(walk->reader, MAP_SET, name, text, walk->error);
    json_decref(value);
    *walk->next = after;
    return result;
}

static int read_value(struct walk *walk, const char *name)
{
    if (!take(walk, ':'))
        return error_set(walk->error, "expected : after a name");
    skip_space(walk);
    if (*walk->next == '{' || *walk->next == '[')
        return error_set(walk->error, "the value of %.80s is an object or a list; make it a string",
                         name);
    if (*walk->next != '"')
        return read_bare_value(walk, name);
    json_t *value = read_string(walk);
    if (!value)
        return -1;
    int result = map_reader_add(walk->reader, MAP_SET, name, json_string_value(value), walk->error);
    json_decref(value);
    return result;
}

static int read_member(struct walk *walk)
{
    if (*walk->next != '"')
        return error_set(walk->error, "expected a name in double quotes, or }");
    json_t *name = read_string(walk);
    int result = name ? read_value(walk, json_string_value(name)) : -1;
    json_decref(name);
    return result;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is written on, through the walk
int parse_json(struct map_reader *reader, char *text, size_t size, struct error *error)
{
    struct walk walk = {reader, text, text + size, error};
    if (!take(&walk, '{'))
        return error_set(error, "expected one JSON object, as in {\"NAME\": \"VALUE\"}");
    while (!take(&walk, '}')) {
        if (read_member(&walk) < 0)
            return -1;
        if (!take(&walk, ',') && *walk.next != '}')
            return error_set(error, "expected , or } after a value");
    }
    skip_space(&walk);
    return *walk.next ? error_set(error, "there is more after the JSON object") : 0;
}
