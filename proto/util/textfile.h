/* Reads text files as editors save them, with byte order marks, UTF-16 or DOS line ends, and turns
 * them into plain text for a parser. */
#pragma once

#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

#define UTF8_BOM "\xef\xbb\xbf"

/* Appends the bytes of a file, or of standard input for "-". The buffer's cap is the limit, and
 * should be a whole number of MiB for the message's sake. Returns 0 or -1. */
int textfile_load(const char *path, struct buffer *into, struct error *error);

/* Appends the text without its byte order mark, with UTF-16 turned into UTF-8 and every kind of
 * line end into "\n". Other bytes stay as they are, but a NUL is an error. `file` is for messages.
 * Returns 0 or -1. */
int textfile_decode(const char *file, const void *data, size_t size, struct buffer *out,
                    struct error *error);

void textfile_add_utf8(struct buffer *out, uint32_t code);

/* Returns the length in bytes of the blank at `text`, or 0 if there is none. No-break and
 * zero-width spaces count, since they come along unseen with text that is copied from a web page.
 */
size_t textfile_blank(const char *text);
/* The same for a whole run of blanks. */
size_t textfile_blanks(const char *text);
