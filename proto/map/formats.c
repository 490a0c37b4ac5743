/* Two formats with no quoting: Docker's --env-file, and what env -0 prints. */
#include <string.h>

#include "proto/map/reading.h"
#include "proto/util/textfile.h"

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
