/* Templates: $NAME, ${NAME}, and ${NAME:-TEXT} with the operators :-, -, :+, +, :? and ? of sh.
 * TEXT is itself a template. $$ is a dollar sign and $} a brace. Errors never quote the text, which
 * may be secret. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    TEMPLATE_MAX_NAME_LENGTH = 255
};

typedef int template_visitor(void *arg, const char *name, struct error *error);

/* Checks the syntax, and calls `visit`, if it isn't NULL, with each name. */
int template_scan(const char *text, template_visitor *visit, void *arg, struct error *error);
/* The length of the name that a reference has at `text`, after its "$" or "${"; 0 if none. */
size_t template_name_length(const char *text, bool braced);

/* Zeroed but for its first four, and for the cap of `text`. */
struct expansion {
    const char *(*look_up)(void *arg, const char *name); /* NULL for unset */
    void *arg;
    const char *own_name; /* of the variable that gets the result */
    /* That name may be unset, and if it is empty a list loses the separator beside it. */
    bool own_is_optional;

    struct buffer text;
    bool reads_own;
    size_t own_start; /* what the first reference to it became: its value, or its fallback */
    size_t own_end;
    /* If text was put around that: the separator of the list, or "" for plain text. Else NULL. */
    const char *separator;

    char unset[TEMPLATE_MAX_NAME_LENGTH + 1];
    const char *remark; /* after the "?" of that name, as it is written; else NULL */
    int remark_length;
};

/* Expands a checked template. Returns -1, with the name in `unset`, where one lacks a value that it
 * must have. The caller looks at text.failed, and releases the text. */
int template_expand(const char *text, struct expansion *expansion);
