/* The inside of a reader, for the parsers of each format. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/reader.h"
#include "proto/util/table.h"

/* Reads a whole file, keeping place.origin.line up to date. It may write on the text. */
typedef int map_parser(struct map_reader *reader, char *text, size_t size, struct error *error);

map_parser parse_mapfile, parse_docker, parse_env0, parse_json;

/* What ends with the file that set it. */
struct place {
    struct map_origin origin;
    struct map_scope *outer_scope; /* around the whole file */
    struct map_scope *scope;
    char separator[MAP_MAX_SEPARATOR_LENGTH + 1];
    const struct format *format; /* of the files that it names; NULL for map files */
    int depth;
    bool reads_original; /* for its templates */
    uint64_t identity;   /* see struct map_file */
    bool in_preset;
    bool is_foreign; /* this file or one around it is neither the user's nor root's */
};

struct map_reader {
    struct map *map;
    struct map_reader_options options;
    struct env *own_head;
    struct globs never_forwarded;
    struct table decided; /* names that later rules won't look for in the publishing shell */
    struct table written; /* names that a rule has given a value */
    struct place place;
    size_t linted;
    size_t files_read;
    size_t bytes_read;
    bool blamed; /* the error has its file and line already */
};

void reader_warn(struct map_reader *reader, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Gives the rule the present scope and origin, and adds it. */
int reader_emit(struct map_reader *reader, struct map_rule rule, struct error *error);

/* map_reader_add for a value that may be a template. */
int reader_add_value(struct map_reader *reader, enum map_kind kind, const char *name,
                     const char *value, bool expands, struct error *error);

/* forward.c */
/* NULL if memory ran out. */
const struct env *reader_head(struct map_reader *reader);
/* Whether it belongs to one node, shell or launcher. */
bool reader_is_local_name(struct map_reader *reader, const char *name);
/* Adds a fallback for each name that the template may need from the publishing shell. */
int reader_capture(struct map_reader *reader, const char *template, struct error *error);
/* `required` makes it an error that a plain name is unset. */
int reader_forward(struct map_reader *reader, const char *glob, struct error *error);
int reader_forward_name(struct map_reader *reader, const char *name, bool required,
                        struct error *error);

/* include.c */
int reader_set_format(struct map_reader *reader, const char *name, struct error *error);
int reader_include_file(struct map_reader *reader, const char *path, struct error *error);
int reader_include_preset(struct map_reader *reader, const char *name, struct error *error);
int reader_source(struct map_reader *reader, const char *path, struct error *error);

/* dump.c */
enum dump {
    DUMP_NONE,
    DUMP_OF_SHELL, /* export -p */
    DUMP_OF_ENV,   /* with no quoting */
};

/* `end` is the byte that ends each entry. */
enum dump dump_recognise(const char *text, size_t size, char end);
bool dump_leaves_out(struct map_reader *reader, const char *name, const char *value,
                     struct buffer *omitted);
/* Warns in one line, and releases `omitted`. */
void dump_report(struct map_reader *reader, struct buffer *omitted);
