/* Writes map files; map.h declares map_to_text. These functions append a name or a value so that
 * a map file reads it back the same, in the lightest quotes that will do. Running out of memory
 * fails the buffer. */
#pragma once

#include "proto/util/buffer.h"

void writer_quote_name(struct buffer *out, const char *name);
void writer_quote_value(struct buffer *out, const char *value);
