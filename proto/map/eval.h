/* The one function that turns a map, a rank's facts and its environment into its new environment.
 * It does no I/O and keeps no state. */
#pragma once

#include "proto/map/facts.h"
#include "proto/map/map.h"
#include "proto/util/env.h"

struct map_change {
    const char *name;
    const char *value; /* NULL where it was removed */
    /* A set, unset or clean that holds for every rank: the old value can matter to none. */
    bool settled;
    const struct map_rule *rule; /* the last that changed it; NULL for a fact */
    /* Not NULL if rules have added to the value: what parts its elements, or "" for plain text. */
    const char *separator;
    const char *kept; /* then what they added to: the old value or its default; may be NULL */
};

/* Either callback may be NULL. `changed` is called once for each variable that a rule decided, with
 * its final value, and then, except in a preview, for each fact that was set or removed. */
struct map_observer {
    void (*changed)(void *arg, const struct map_change *change);
    void (*scope_matched)(void *arg, size_t scope);
    void *arg;
};

/* Returns the new environment with the facts in it as RANKENV_ variables, or NULL. It borrows from
 * `before`, which must outlive it, and not from the map. `observer` may be NULL.
 *
 * With NULL facts it previews: every scope matches, and a rule that would fail is passed over. */
struct env *map_eval(const struct map *map, const struct facts *facts, const struct env *before,
                     const struct map_observer *observer, struct error *error);
/* The same for a program that is no rank. It leaves out clean, rules in a scope, and those that
 * need a fact, a launcher's variable or the result of such a rule. Then it sets *left_out. */
struct env *map_eval_common(const struct map *map, const struct env *before,
                            const struct map_observer *observer, bool *left_out,
                            struct error *error);
/* Looks for names that the same rules read and `head` lacks. Returns -1 for one that no rank can
 * have, or else 1 for one that ranks must have of their own, with the reason in `error`. */
int map_check_names(const struct map *map, const struct env *head, struct error *error);

/* Applies one of the maps that hold for a rank, and leaves the undo record by which an inner
 * launcher's hook can take it back. */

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
