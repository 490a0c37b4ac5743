/* How a map file spells a name or a value, in both directions. */
#pragma once

#include <stdint.h>

#include "proto/base/buffer.h"
#include "proto/base/error.h"

struct scanner {
    const char *next;
    uint32_t lines;  /* line ends that were passed inside quotes */
    bool saw_dollar; /* a $NAME, ${ or $( that a shell would have expanded */
};

/* Whether a quoted word starts here. */
bool quoting_starts(const char *text);
/* Reads '...', "..." and $'...' parts that touch, and any plain text that ends them, up to a blank
 * or one of `stops`. */
int quoting_read(struct scanner *scanner, const char *stops, struct buffer *out,
                 struct error *error);
/* Whether `text` starts with what a shell would expand. */
bool quoting_is_reference(const char *text);

/* These append text so that it reads back the same, in the lightest quotes that will do. In a
 * value that `expands`, which is a template, a $ needs none. */
void quoting_write_name(struct buffer *out, const char *name);
void quoting_write_value(struct buffer *out, const char *value, bool expands);
