/* The formats other than map files: Docker's --env-file, what env -0 prints, and JSON. Also dumps,
 * which are files that hold a whole environment. */
#pragma once

#include "proto/map/builder.h"

/* Each adds the variables of a whole file, and returns 0, or -1 with the builder's line at the
 * fault. A NUL must follow the text, which they may overwrite. */
int formats_parse_docker(struct builder *builder, char *text, struct error *error);
int formats_parse_env0(struct builder *builder, char *text, size_t size, struct error *error);
int formats_parse_json(struct builder *builder, char *text, size_t size, struct error *error);

enum dump_kind {
    DUMP_NONE,
    DUMP_OF_SHELL, /* export -p */
    DUMP_OF_ENV,   /* with no quoting */
};

/* Tells a dump by the variables in it. `end` is the byte that ends each entry. */
enum dump_kind formats_recognise_dump(const char *text, size_t size, char end);
/* Whether a dump's variable is to be left out: what belongs to the node, shell or launcher that
 * wrote it would be wrong in every rank. If so, it is noted in `omitted`. */
bool formats_dump_omits(struct builder *builder, const char *name, const char *value,
                        struct buffer *omitted);
/* Warns in one line of what was left out, if anything was. */
void formats_report_omitted(struct builder *builder, const struct buffer *omitted);
