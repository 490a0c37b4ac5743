/* The frames between rankenvd and its rankenv-pmix. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/wire/post.pb-c.h"

/* Appends one. Returns -1 if the value is too large for a frame, or memory runs out. */
int post_pack(Wire__Post__Kind kind, const char *key, const void *value, size_t size,
              struct buffer *out);
