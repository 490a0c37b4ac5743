/* Templates: $NAME, ${NAME}, ${NAME:-FALLBACK} and $$. As in a shell, a fallback stands in for an
 * empty value too, and is itself a template. Errors never quote the text, which may be secret. */
#pragma once

#include "proto/base/buffer.h"
#include "proto/base/env.h"
#include "proto/base/error.h"

enum {
    TEMPLATE_LONGEST_NAME = 255
};

typedef int template_visitor(void *arg, const char *name, struct error *error);

/* Checks the syntax, and calls `visit`, if it isn't NULL, with each name. */
int template_scan(const char *text, template_visitor *visit, void *arg, struct error *error);

/* What the first reference to `name` became in an expansion: its value, or its fallback. */
struct template_span {
    const char *name;
    bool found;
    size_t start;
    size_t end;
};

/* Appends the expansion of a checked template. Returns -1, with the name in `unset`, where one has
 * neither a value nor a fallback. The caller looks at out->failed. */
int template_expand(const char *text, const struct env *env, struct buffer *out,
                    struct template_span *span, char unset[TEMPLATE_LONGEST_NAME + 1]);
