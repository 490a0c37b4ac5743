/* Text as editors save it, made plain for a parser. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/error.h"

/* Reads a file, or standard input for "-". The buffer's cap, in whole MiB, is the limit. */
int textfile_load(const char *path, struct buffer *into, struct error *error);

/* Appends the text without its BOM, with UTF-16 turned into UTF-8 and each line ended by "\n".
 * Other bytes stay as they are, but a NUL is an error. `file` is for messages. */
int textfile_decode(const char *file, const void *data, size_t size, struct buffer *out,
                    struct error *error);

/* The bytes of the blank at `text`, or 0. No-break and zero-width spaces count: they come along
 * unseen with text that is copied from a web page. */
size_t textfile_blank(const char *text);
/* The bytes of all the blanks at `text`. */
size_t textfile_blanks(const char *text);
