/* Files and presets, which may name others, and scripts. A file starts in the scope that named it,
 * and what it does to scope, separator and format ends with it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/map/internal.h"
#include "proto/map/reading.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

enum {
    DEEPEST = 16,
    MAX_FILES = 4096,
};

static const struct format {
    const char *name;
    map_parser *parse;
    bool binary;
} formats[] = {
    {"map", parse_mapfile, false},
    {"docker", parse_docker, false},
    {"json", parse_json, false},
    {"env0", parse_env0, true},
};

int reader_set_format(struct map_reader *reader, const char *name, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) == 0) {
            reader->place.format = &formats[i];
            return 0;
        }
        suggest_offer(&nearest, formats[i].name);
    }
    return error_set(error, "unknown format '%.40s'%s", name,
                     *nearest.hint ? nearest.hint : "; use map, docker, json or env0");
}

static int prepare(const struct format *format, const char *file, const char *data, size_t size,
                   struct buffer *text, struct error *error)
{
    if (format->binary)
        return buffer_append(text, data, size) < 0 ? error_no_memory(error) : 0;
    if (textfile_decode(file, data, size, text, error) == 0)
        return 0;
    if (size > 2 && !data[size - 1] && memchr(data, '=', strlen(data)))
        error_set(error, "%s, or read the output of env -0 with --format env0", error->text);
    return -1;
}

/* `identity` is as in struct map_file. */
static int read_text(struct map_reader *reader, const char *file, const struct buffer *bytes,
                     uint64_t identity, bool is_foreign, struct error *error)
{
    struct place around = reader->place;
    const struct format *format = around.format ? around.format : &formats[0];
    struct buffer text = {0};
    int result = prepare(format, file, buffer_text(bytes), bytes->size, &text, error);
    if (result == 0)
        result = map_identify_file(reader->map, &file, identity, error);
    if (result == 0) {
        reader->place.identity = identity;
        reader->place.is_foreign |= is_foreign;
        reader->place.origin = (struct map_origin){file, 1};
        reader->place.outer_scope = around.scope;
        reader->place.format = NULL;
        reader->place.depth++;
        result = format->parse(reader, text.data, text.size, error);
        if (result < 0 && !reader->blamed)
            map_blame(reader->place.origin, error);
        reader->place = around;
    }
    reader->blamed = result < 0 && around.depth > 0;
    buffer_release(&text);
    return result;
}

int map_reader_text(struct map_reader *reader, const char *file, const void *data, size_t size,
                    struct error *error)
{
    struct buffer borrowed = {.data = (char *)data, .size = size};
    return read_text(reader, file, &borrowed, 0, !reader->options.text_is_own, error);
}

/* A file that the command line names also counts toward the map's key. */
static uint64_t identify(struct map_reader *reader, const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    const struct place *place = &reader->place;
    if (place->depth > 0 || place->in_preset)
        return place->identity;
    if (strcmp(path, "-") == 0 || !realpath(path, real) || stat(real, &status) < 0 ||
        !S_ISREG(status.st_mode))
        return 0;
    uint64_t identity = table_hash_more(table_hash(real), place->scope ? place->scope->text : "");
    reader->map->files_key += identity;
    return identity;
}

static bool is_foreign(const char *path)
{
    struct stat status;
    if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(path, &status)) < 0)
        return true;
    return (status.st_uid != geteuid() && status.st_uid != 0) ||
           (S_ISREG(status.st_mode) && status.st_mode & S_IWOTH);
}

static int include(struct map_reader *reader, const char *path, struct error *error)
{
    if (reader->options.no_files)
        return error_set(error, "this map can't name other files; write their rules into it");
    if (reader->place.depth == DEEPEST)
        return error_set(error, "files are nested over the limit of 16 deep; does %s name itself?",
                         path);
    if (reader->files_read++ >= MAX_FILES)
        return error_set(error, "the map is over the limit of 4,096 files");
    struct buffer bytes = {.cap = MAP_MAX_BYTES};
    int result = textfile_load(path, &bytes, error);
    reader->bytes_read += bytes.size;
    if (result == 0 && reader->bytes_read > MAP_MAX_BYTES)
        result = error_set(error, "%s takes the map's files over the limit of 16 MiB", path);
    const char *name = strcmp(path, "-") == 0 ? "stdin" : path;
    if (result == 0)
        result = read_text(reader, name, &bytes, identify(reader, path), is_foreign(path), error);
    if (result == 0 && bytes.size == 0)
        reader_warn(reader, "%s is empty", name);
    buffer_release(&bytes);
    return result;
}

/* A file that another names is found beside that one. */
static int locate(const struct map_reader *reader, const char *path, char found[PATH_MAX],
                  struct error *error)
{
    const char *parent = reader->place.origin.file;
    if (!*path)
        return error_set(error, "the file's name is empty");
    if (!parent || *path == '/' || strcmp(path, "-") == 0)
        parent = "";
    int folder_length = (int)(text_basename(parent) - parent);
    if (snprintf(found, PATH_MAX, "%.*s%s", folder_length, parent, path) >= PATH_MAX)
        return error_set(error, "the file's name is too long");
    return 0;
}

int reader_include_file(struct map_reader *reader, const char *path, struct error *error)
{
    char found[PATH_MAX];
    return locate(reader, path, found, error) < 0 ? -1 : include(reader, found, error);
}

int reader_source(struct map_reader *reader, const char *path, struct error *error)
{
    char found[PATH_MAX];
    const char *file = found;
    if (!reader->options.run_script || reader->options.no_files)
        return error_set(error, "this map can't run a script; write its rules with rankenv explain "
                                "--source FILE --save MAP, and use those");
    if (reader->place.is_foreign)
        return error_set(error, "only a file that is yours or root's, and not writable by all, "
                                "may run a script; give --source on the command line");
    if (locate(reader, path, found, error) < 0 ||
        map_identify_file(reader->map, &file, identify(reader, found), error) < 0)
        return -1;
    struct place around = reader->place;
    reader->place.origin = (struct map_origin){file, 0};
    text_copy(reader->place.separator, sizeof reader->place.separator, ":");
    size_t count = map_rule_count(reader->map);
    int result = reader_head(reader) ? reader->options.run_script(reader, &reader->options,
                                                                  reader->map, found, error)
                                     : error_no_memory(error);
    if (result == 0 && map_rule_count(reader->map) == count)
        reader_warn(reader, "the script changed nothing; if it skips what this shell has done "
                            "already, use a fresh shell");
    reader->place = around;
    return result;
}

int reader_include_preset(struct map_reader *reader, const char *name, struct error *error)
{
    char path[PATH_MAX];
    if (!reader->options.find_preset)
        return error_set(error, "presets can't be used here; name the file instead");
    if (reader->options.find_preset(name, path, error) < 0)
        return -1;

    /* A preset means the same wherever it is named. */
    struct place around = reader->place;
    reader->place.format = NULL;
    reader->place.reads_original = false;
    reader->place.in_preset = true;
    text_copy(reader->place.separator, sizeof reader->place.separator, ":");
    int result = include(reader, path, error);
    reader->place = around;
    return result;
}
