/* Two formats with no quoting: Docker's --env-file, and what env -0 prints. */

#include <jansson.h>
#include <string.h>

#include "proto/map/reading.h"
#include "proto/util/preload.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

/* Files that hold a whole environment, from export -p or env. What belongs to the node, shell or
 * launcher that wrote one would be wrong in every rank. */

enum {
    MAX_NAMES_SHOWN = 12
};

/* Shells and launchers set these, and people don't. */
static const char *const signs[] = {
    "PWD=",          "SHLVL=",        "OLDPWD=",        "_=",        "SLURM_PROCID=",
    "SLURM_JOB_ID=", "SLURM_JOBID=",  "PMIX_RANK=",     "PMI_RANK=", "PBS_JOBID=",
    "LSB_JOBID=",    "RANKENV_RANK=", "RANKENV_TICKET="};

static bool is_sign(const char *entry)
{
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        const char *value = text_after(entry, signs[i]);
        if (value)
            return value[*value == '"'] != '$';
    }
    return false;
}

enum dump dump_recognise(const char *text, size_t size, char end)
{
    int declared = 0;
    int exported = 0;
    int plain = 0;
    for (const char *line = text; line < text + size; line = strchrnul(line, end) + 1) {
        if (text_after(line, "declare -x "))
            declared += is_sign(line + strlen("declare -x "));
        else if (text_after(line, "export "))
            exported += is_sign(line + strlen("export "));
        else
            plain += is_sign(line);
    }
    if (declared > 0 || exported > 1)
        return DUMP_OF_SHELL;
    return plain > 1 ? DUMP_OF_ENV : DUMP_NONE;
}

bool dump_leaves_out(struct map_reader *reader, const char *name, const char *value,
                     struct buffer *omitted)
{
    bool hook = strcmp(name, "LD_AUDIT") == 0 && strstr(value, PRELOAD_SHIM);
    if (!hook && !reader_is_local_name(reader, name))
        return false;
    /* A launcher sets dozens, which its prefix stands for. */
    size_t prefix = strcspn(name, "_") + 1;
    bool is_family = name[prefix - 1] && prefix > 1 && !hook && !strstr(name, "_VISIBLE_");
    char shown[64];
    text_copy(shown, sizeof shown - 1, name);
    if (is_family && prefix < sizeof shown - 1) {
        memcpy(shown + prefix, "*", sizeof "*");
        if (!reader_is_local_name(reader, shown))
            text_copy(shown, sizeof shown, name);
    }
    if (omitted->size < MAX_NAMES_SHOWN * sizeof shown && !strstr(buffer_text(omitted), shown))
        buffer_format(omitted, " %s", shown);
    return true;
}

void dump_report(struct map_reader *reader, struct buffer *omitted)
{
    uint32_t line = reader->place.origin.line;
    reader->place.origin.line = 0;
    if (omitted->size > 0)
        reader_warn(reader, "left out of this dump, as they belong to one node or launcher:%s",
                    buffer_text(omitted));
    reader->place.origin.line = line;
    buffer_release(omitted);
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

static int read_docker_line(struct map_reader *reader, char *line, struct error *error)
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
        return reader_forward_name(reader, name, false, error);
    if (looks_decorated(value))
        reader_warn(reader,
                    "as in Docker, the value of %.80s keeps its quotes, last spaces or #; "
                    "without --format it wouldn't",
                    name);
    return map_reader_add(reader, MAP_SET, name, value, error);
}

int parse_docker(struct map_reader *reader, char *text, size_t size, struct error *error)
{
    for (; text; reader->place.origin.line++)
        if (read_docker_line(reader, strsep(&text, "\n"), error) < 0)
            return -1;
    return 0;
}

/* Entries are numbered as lines. */
int parse_env0(struct map_reader *reader, char *text, size_t size, struct error *error)
{
    if (size > 0 && text[size - 1] == '\n' && !memchr(text, '\0', size))
        return error_set(error, "this has lines and no NUL bytes; write it with env -0");
    struct buffer omitted = {0};
    bool is_dump = dump_recognise(text, size, '\0') != DUMP_NONE;
    int result = 0;
    for (const char *end = text + size; text < end; reader->place.origin.line++) {
        char *value = text;
        text += strlen(text) + 1;
        if (!value[strspn(value, "\r\n")])
            continue;
        const char *name = strsep(&value, "=");
        if (!value)
            result = error_set(error, "this entry is not NAME=VALUE");
        else if (!is_dump || !dump_leaves_out(reader, name, value, &omitted))
            result = map_reader_add(reader, MAP_SET, name, value, error);
        if (result < 0) {
            buffer_release(&omitted);
            return -1;
        }
    }
    dump_report(reader, &omitted);
    return 0;
}

/* A JSON object of variables. jansson reads each name and string; the object is walked here, so
 * that a rule knows its line and a number keeps its spelling (3.10 stays 3.10). */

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
