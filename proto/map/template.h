/* Templates: $NAME, ${NAME}, and ${NAME:-TEXT} with the operators :-, -, :+, +, :? and ? of sh.
 * TEXT, the operand, is itself a template. $$ is a dollar sign and $} a brace. formula.h has the
 * forms that compute. Errors never quote the text, which may be secret. */
#pragma once

#include "proto/map/template_name.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"

/* Checks the syntax, and calls `visit`, unless it is NULL, with each name that the template reads.
 * Returns -1 if either fails. */
int template_scan(const char *text, template_visitor *visit, void *arg, struct error *error);

/* A template that reads the variable which it sets, as PATH=/x:$PATH does, extends that variable.
 * The expansion tells where the old value went, so that the extension can be undone. */
struct expansion {
    /* The caller sets these four, and may cap `text`. The rest starts as zero. */
    const char *(*look_up)(void *arg, const char *name); /* returns NULL for unset */
    void *arg;
    const char *own_name; /* of the variable that gets the result */
    /* That variable may be unset, and if it is empty a list loses the separator beside it. */
    bool own_is_optional;

    struct buffer text;
    /* Whether own_name was read, and where in `text` the first reference to it put its value or its
     * fallback. */
    bool reads_own;
    size_t own_start;
    size_t own_end;
    /* If text was put around that: the separator of the list, or "" for plain text. Else NULL. */
    const char *separator;

    /* After a failure, the name that had no value. For ${NAME?TEXT}, `remark` points to TEXT in the
     * template, and otherwise it is NULL. */
    char unset[TEMPLATE_MAX_NAME_LENGTH + 1];
    const char *remark;
    int remark_length;
    /* Where that name is "", a formula has failed. This says why, in words that follow the name of
     * a rule. */
    struct error fault;
};

/* Expands a template that has passed template_scan. Returns -1 if a name lacks a value that it must
 * have, or a formula fails. The caller looks at text.failed, and releases the text either way. */
int template_expand(const char *text, struct expansion *expansion);
