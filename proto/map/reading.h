/* The inside of a reader, for the parsers of each format. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/reader.h"

/* Reads a whole file, keeping place.origin.line up to date. It may write on the text. */
typedef int map_parser(struct map_reader *reader, char *text, size_t size, struct error *error);

map_parser parse_mapfile, parse_docker, parse_env0, parse_json;

/* What ends with the file that set it. */
struct place {
    struct map_origin origin;
    struct map_scope *outer_scope; /* around the whole file */
    struct map_scope *scope;
    char separator[MAP_LONGEST_SEPARATOR + 1];
    const struct format *format; /* of the files that it names; NULL for map files */
    int depth;
};

struct map_reader {
    struct map *map;
    struct map_reader_options options;
    struct env *own_head;
    struct globs never_forwarded;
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

/* forward.c. `required` makes it an error that a plain name is unset. */
int reader_forward(struct map_reader *reader, const char *glob, struct error *error);
int reader_forward_name(struct map_reader *reader, const char *name, bool required,
                        struct error *error);

/* include.c */
int reader_set_format(struct map_reader *reader, const char *name, struct error *error);
int reader_include_file(struct map_reader *reader, const char *path, struct error *error);
int reader_include_preset(struct map_reader *reader, const char *name, struct error *error);
