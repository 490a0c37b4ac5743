/* Formulas are the parts of a template that compute: $((SUM)), and ${LIST[SUM]} for an item of a
 * list. A sum has 64-bit integers, + - * / %, brackets and variables, and gives what sh would.
 * Where sh would go on with a doubtful value, it fails. Errors never quote a value. */
#pragma once

#include "proto/map/template_name.h"
#include "proto/util/buffer.h"

/* Whether a formula starts at this "$". */
bool formula_starts(const char *text);

/* Checks the syntax of the formula at `text`, and calls `visit`, unless it is NULL, with each name
 * that it reads. Returns the text after it, or NULL if either fails. */
const char *formula_scan(const char *text, template_visitor *visit, void *arg, struct error *error);

struct formula_input {
    const char *(*look_up)(void *arg, const char *name); /* returns NULL for unset */
    void *arg;
    /* After a failure, the name that had no value, or "" if the error tells of something else. */
    char unset[TEMPLATE_MAX_NAME_LENGTH + 1];
};

/* Appends the value of a formula that has passed formula_scan. Returns -1 with an error in words
 * that follow the name of a rule. */
int formula_evaluate(const char *text, struct formula_input *input, struct buffer *out,
                     struct error *error);
