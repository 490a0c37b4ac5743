/* Nothing expands in these formats: every value is taken as it stands. As for map files, an
 * error never quotes a value. */

#include "proto/map/formats.h"

#include <jansson.h>
#include <string.h>

#include "proto/util/preload.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

enum {
    SHOWN_NAME_SIZE = 64,
    MAX_OMITTED_LENGTH = 12 * SHOWN_NAME_SIZE, /* of the names in the warning */
};

/* Shells and launchers set these, and people don't. */
static const char *const dump_markers[] = {
    "PWD=",          "SHLVL=",        "OLDPWD=",        "_=",        "SLURM_PROCID=",
    "SLURM_JOB_ID=", "SLURM_JOBID=",  "PMIX_RANK=",     "PMI_RANK=", "PBS_JOBID=",
    "LSB_JOBID=",    "RANKENV_RANK=", "RANKENV_TICKET="};

/* A value that starts with "$" was written by a person, whatever its name. */
static bool is_dump_marker(const char *entry)
{
    for (size_t i = 0; i < COUNT_OF(dump_markers); i++) {
        const char *value = text_after(entry, dump_markers[i]);
        if (value)
            return value[*value == '"'] != '$';
    }
    return false;
}

enum dump_kind formats_recognise_dump(const char *text, size_t size, char end)
{
    int declared = 0;
    int exported = 0;
    int plain = 0;
    for (const char *line = text; line < text + size; line = strchrnul(line, end) + 1) {
        if (text_after(line, "declare -x "))
            declared += is_dump_marker(line + strlen("declare -x "));
        else if (text_after(line, "export "))
            exported += is_dump_marker(line + strlen("export "));
        else
            plain += is_dump_marker(line);
    }
    if (declared > 0 || exported > 1)
        return DUMP_OF_SHELL;
    return plain > 1 ? DUMP_OF_ENV : DUMP_NONE;
}

bool formats_dump_omits(struct builder *builder, const char *name, const char *value,
                        struct buffer *omitted)
{
    bool is_our_shim = strcmp(name, "LD_AUDIT") == 0 && strstr(value, PRELOAD_SHIM);
    if (!is_our_shim && !builder_is_local_name(builder, name))
        return false;
    /* A launcher sets dozens of variables, so show them as one glob, such as SLURM_*. */
    size_t prefix = strcspn(name, "_") + 1;
    bool is_family = name[prefix - 1] && prefix > 1 && !is_our_shim && !strstr(name, "_VISIBLE_");
    char shown[SHOWN_NAME_SIZE];
    text_copy(shown, sizeof shown - 1, name);
    if (is_family && prefix < sizeof shown - 1) {
        memcpy(shown + prefix, "*", sizeof "*");
        if (!builder_is_local_name(builder, shown))
            text_copy(shown, sizeof shown, name);
    }
    if (omitted->size < MAX_OMITTED_LENGTH && !strstr(buffer_text(omitted), shown))
        buffer_format(omitted, " %s", shown);
    return true;
}

void formats_report_omitted(struct builder *builder, const struct buffer *omitted)
{
    /* The warning is about the whole file, and names no line. */
    uint32_t line = builder->context.origin.line;
    builder->context.origin.line = 0;
    if (omitted->size > 0)
        builder_warn(builder, "left out of this dump, as they belong to one node or launcher:%s",
                     buffer_text(omitted));
    builder->context.origin.line = line;
}

/* Whether other .env readers would take something off this value. */
static bool looks_decorated(const char *value)
{
    size_t length = strlen(value);
    if (length == 0)
        return false;
    char last = value[length - 1];
    return (length > 1 && *value == last && strchr("\"'", last)) || last == ' ' || last == '\t' ||
           strstr(value, " #");
}

static int read_docker_line(struct builder *builder, char *line, struct error *error)
{
    char *value = line + textfile_blanks(line);
    if (!*value || *value == '#')
        return 0;
    const char *name = strsep(&value, "=");
    for (const char *next = name; *next; next++)
        if (textfile_blank(next))
            return error_set(error, "in Docker's format a name has no spaces in or after it; "
                                    "read other .env files without --format");
    if (!value) /* Docker copies such a variable if it is set, and is silent if not. */
        return builder_forward_name(builder, name, false, error);
    if (looks_decorated(value))
        builder_warn(builder,
                     "as in Docker, the value of %.80s keeps its quotes, last spaces or #; "
                     "without --format it wouldn't",
                     name);
    return builder_add(builder, MAP_SET, name, value, error);
}

int formats_parse_docker(struct builder *builder, char *text, struct error *error)
{
    while (text) {
        char *line = strsep(&text, "\n");
        if (read_docker_line(builder, line, error) < 0)
            return -1;
        builder->context.origin.line++;
    }
    return 0;
}

/* `omitted` is NULL unless the file is a dump. */
static int read_env0_entry(struct builder *builder, char *entry, struct buffer *omitted,
                           struct error *error)
{
    if (!entry[strspn(entry, "\r\n")])
        return 0;
    char *value = entry;
    const char *name = strsep(&value, "=");
    if (!value)
        return error_set(error, "this entry is not NAME=VALUE");
    if (omitted && formats_dump_omits(builder, name, value, omitted))
        return 0;
    return builder_add(builder, MAP_SET, name, value, error);
}

/* Entries are numbered as if they were lines. */
int formats_parse_env0(struct builder *builder, char *text, size_t size, struct error *error)
{
    if (size > 0 && text[size - 1] == '\n' && !memchr(text, '\0', size))
        return error_set(error, "this has lines and no NUL bytes; write it with env -0");
    struct buffer omitted = {0};
    bool is_dump = formats_recognise_dump(text, size, '\0') != DUMP_NONE;
    int result = 0;
    for (const char *end = text + size; text < end; builder->context.origin.line++) {
        char *entry = text;
        text += strlen(text) + 1;
        result = read_env0_entry(builder, entry, is_dump ? &omitted : NULL, error);
        if (result < 0)
            goto out;
    }
    formats_report_omitted(builder, &omitted);
out:
    buffer_release(&omitted);
    return result;
}

/* jansson reads each name and string, but the object is walked here, so that a rule knows its line
 * and a number keeps its spelling (3.10 stays 3.10). */

struct json_parser {
    struct builder *builder;
    char *next;
    const char *end;
    struct error *error;
};

static void skip_json_space(struct json_parser *parser)
{
    for (; *parser->next && strchr(" \t\n", *parser->next); parser->next++)
        parser->builder->context.origin.line += *parser->next == '\n';
}

static bool skip_if_next(struct json_parser *parser, char mark)
{
    skip_json_space(parser);
    bool found = *parser->next == mark;
    parser->next += found;
    return found;
}

/* jansson's own message quotes the text, which may be secret. */
static const char *describe_json_error(const json_error_t *json_error)
{
    switch (json_error_code(json_error)) {
    case json_error_invalid_utf8:
        return "JSON must be UTF-8, and this string is not";
    case json_error_null_character:
        return "no variable can hold \\u0000";
    case json_error_out_of_memory:
        return "out of memory";
    default:
        return "a string has a bad escape or no closing quote";
    }
}

/* Returns a reference for the caller to drop, or NULL. */
static json_t *read_json_string(struct json_parser *parser)
{
    json_error_t json_error;
    json_t *string = json_loadb(parser->next, (size_t)(parser->end - parser->next),
                                JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &json_error);
    if (!string) {
        error_set(parser->error, "%s", describe_json_error(&json_error));
        return NULL;
    }
    parser->next += json_error.position;
    return string;
}

/* A number, true or false is set as it is spelled, and null unsets the variable. */
static int read_json_literal(struct json_parser *parser, const char *name)
{
    char *text = parser->next;
    parser->next += strcspn(text, ",} \t\n");
    char after = *parser->next;
    *parser->next = '\0';
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    int result;
    if (!value)
        result = error_set(parser->error, "the value of %.80s needs double quotes", name);
    else if (json_is_null(value))
        result = builder_add(parser->builder, MAP_UNSET, name, NULL, parser->error);
    else
        result = builder_add(parser->builder, MAP_SET, name, text, parser->error);
    json_decref(value);
    *parser->next = after;
    return result;
}

static int read_json_value(struct json_parser *parser, const char *name)
{
    if (!skip_if_next(parser, ':'))
        return error_set(parser->error, "expected : after a name");
    skip_json_space(parser);
    if (*parser->next == '{' || *parser->next == '[')
        return error_set(parser->error,
                         "the value of %.80s is an object or a list; make it a string", name);
    if (*parser->next != '"')
        return read_json_literal(parser, name);
    json_t *value = read_json_string(parser);
    if (!value)
        return -1;
    int result =
        builder_add(parser->builder, MAP_SET, name, json_string_value(value), parser->error);
    json_decref(value);
    return result;
}

static int read_json_member(struct json_parser *parser)
{
    if (*parser->next != '"')
        return error_set(parser->error, "expected a name in double quotes, or }");
    json_t *name = read_json_string(parser);
    if (!name)
        return -1;
    int result = read_json_value(parser, json_string_value(name));
    json_decref(name);
    return result;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is written on, through the parser
int formats_parse_json(struct builder *builder, char *text, size_t size, struct error *error)
{
    struct json_parser parser = {builder, text, text + size, error};
    if (!skip_if_next(&parser, '{'))
        return error_set(error, "expected one JSON object, as in {\"NAME\": \"VALUE\"}");
    while (!skip_if_next(&parser, '}')) {
        if (read_json_member(&parser) < 0)
            return -1;
        if (!skip_if_next(&parser, ',') && *parser.next != '}')
            return error_set(error, "expected , or } after a value");
    }
    skip_json_space(&parser);
    if (*parser.next)
        return error_set(error, "there is more after the JSON object");
    return 0;
}
