/* Applies one of the maps that hold for a rank, and leaves the undo record by which an inner
 * launcher's hook can take it back. */
#pragma once

#include "proto/map/eval.h"

struct application {
    const struct map *const *maps; /* all that hold together, outermost first */
    size_t count;
    size_t which;
    const char *id;
    struct buffer *matched_scopes; /* gets a bit for each scope that holds */
};

/* As map_eval. */
struct env *map_apply(const struct application *application, const struct facts *facts,
                      const struct env *before, struct error *error);
/* The same around map_eval_common. */
struct env *map_apply_common(const struct application *application, const struct env *before,
                             bool *left_out, struct error *error);
