/* The one function that turns a map, a rank's facts and its environment into its new environment,
 * and the ways to call it. It does no I/O and keeps no state.
 *
 * Each returned environment is the caller's to destroy. It borrows from `before`, which must
 * outlive it, and not from the map. NULL is returned with the error set. */
#pragma once

#include "proto/map/facts.h"
#include "proto/map/map.h"
#include "proto/util/env.h"

/* Either callback may be NULL. `changed` is called once for each variable that a rule decided, with
 * its final value, and then, for a rank, for each fact that was set or removed. */
struct map_observer {
    void (*changed)(void *arg, const struct map_change *change);
    void (*scope_matched)(void *arg, size_t scope);
    void *arg;
};

/* Returns the new environment, with the facts in it as RANKENV_ variables. `observer` may be NULL.
 *
 * With NULL facts it previews: every scope matches, and a rule that would fail is passed over. */
struct env *map_eval(const struct map *map, const struct facts *facts, const struct env *before,
                     const struct map_observer *observer, struct error *error);
/* The same for a rank whose hardware is not yet shared out, so a scope or rule that fails is passed
 * over. Unless `needs_gpus` is NULL, it stops before the first rule for this rank that needs a fact
 * about GPUs, and sets *needs_gpus if there is one. */
struct env *map_eval_unplaced(const struct map *map, const struct facts *facts,
                              const struct env *before, bool *needs_gpus, struct error *error);
/* The same for a program that is no rank. It leaves out clean, rules in a scope, and those that
 * need a fact, a launcher's variable or the result of such a rule. *left_out tells whether it did.
 */
struct env *map_eval_common(const struct map *map, const struct env *before,
                            const struct map_observer *observer, bool *left_out,
                            struct error *error);
/* The same for a script on the head, so a rule that reads an unset variable is left out too.
 * `per_rank` has the names whose values differ between ranks, before the map and then after it. */
struct env *map_eval_for_script(const struct map *map, const struct env *before,
                                struct env *per_rank, struct error *error);
/* Looks for names that the rules of map_eval_common read and `head` lacks. Returns 0 if there is
 * none. Otherwise it sets the error, and returns -1 for a name that no rank can have, or 1 for one
 * that the ranks must have of their own. */
int map_check_names(const struct map *map, const struct env *head, struct error *error);

/* One of the maps that hold for a rank. The others decide what its undo record may and must hold.
 */
struct map_application {
    const struct map *const *maps; /* all that hold together, outermost first */
    size_t count;
    size_t which;                  /* the index of the one to apply */
    const char *id;                /* of that one */
    struct buffer *matched_scopes; /* a bit set, which gets each scope that holds */
    const bool *constant_rules; /* NULL, or by rule: those of constants.h, which map_apply omits */
};

/* These are map_eval and map_eval_common, but leave an undo record in the new environment, by which
 * an inner launcher's hook can take the map back. The second doesn't use matched_scopes. */
struct env *map_apply(const struct map_application *application, const struct facts *facts,
                      const struct env *before, struct error *error);
struct env *map_apply_common(const struct map_application *application, const struct env *before,
                             bool *left_out, struct error *error);
