/* Appends a name or a value so that a map file reads it back the same, in the lightest quotes that
 * will do. */
#pragma once

#include "proto/util/buffer.h"

void quoting_write_name(struct buffer *out, const char *name);
void quoting_write_value(struct buffer *out, const char *value);
/* For a template line. */
void quoting_write_template(struct buffer *out, const char *template);
/* For any other line whose value is to expand. */
void quoting_write_expanding(struct buffer *out, const char *template);
