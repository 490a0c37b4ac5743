/* Reads one name or value of a map file. Where a shell and the readers of .env files differ, a line
 * that starts with export is read as a shell would, and any other as they would. */
#pragma once

#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

/* The advice that ends every complaint about shell code. */
#define SOURCE_REMEDY "to run a script and carry what it sets, use --source FILE"

/* A position in text that ends with a NUL. */
struct value_scanner {
    const char *next;
    uint32_t lines; /* line ends that were passed within the statement */
};

enum value_style {
    VALUE_NAME,   /* a name in quotes */
    VALUE_DOTENV, /* without quotes, it runs to the line's end */
    VALUE_SHELL,  /* one word */
};

/* The caller sets the first two fields, and releases the text. It can be used for many reads. */
struct value {
    enum value_style style;
    bool verbatim; /* nothing expands */
    struct buffer text;
    bool expands;        /* the text is a template */
    const char *warning; /* static text that follows "the value of NAME"; or NULL */
};

/* Whether a quoted word starts here. */
bool value_starts_quoted(const char *text);
/* Whether NAME= or NAME+= starts here. */
bool value_starts_assignment(const char *text);
/* Reads the value that starts after an "=", and moves the scanner past it. Returns 0, or -1 with an
 * error that doesn't quote the value. */
int value_read(struct value_scanner *scanner, struct value *value, struct error *error);
/* The same, but takes quotes for plain text, and reads to the statement's end in any style. */
int value_read_bare(struct value_scanner *scanner, struct value *value, struct error *error);
