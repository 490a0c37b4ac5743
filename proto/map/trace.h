/* Applies a rank's maps and notes which rule decides each variable, for explain, for records and
 * for the rules that check. A rank that needs none of these is spared the work.
 *
 * Zero a trace, call trace_apply for each map from the outermost in, and release it even after a
 * failure. It borrows the maps and the first environment. Functions that return int give 0, or -1
 * with the error set. */
#pragma once

#include <sys/queue.h>

#include "proto/map/facts.h"
#include "proto/map/secrets.h"
#include "proto/map/varying.h"
#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/util/table.h"

struct traced_map {
    const struct map *map;
    const char *label; /* the caller's own; may be NULL */
    struct env *result;
    struct buffer matched_scopes; /* a bit set */
    struct traced_map *outer;     /* the one that applied before it, or NULL */
    STAILQ_ENTRY(traced_map) link;
};

/* What the rules have done to one variable. */
struct decision {
    const char *name;
    const struct map_rule *rule; /* the last that changed it */
    const struct traced_map *map;
    /* If the variable is meant to differ between ranks, the rule that makes it so: one that has a
     * scope, or reads a fact or a launcher's variable. Otherwise NULL. */
    const struct map_rule *per_rank;
    /* A variable of the first environment on which the result depends, or NULL. Of several, it is
     * the one with the same name, or else the first. */
    const char *inherits;
    /* The values of the rules that have built it, as they are written. NULL if none expands. */
    const char *recipe;
    bool spares_own; /* a per-rank default did nothing, since the rank had the variable */
    STAILQ_ENTRY(decision) link;
};

struct trace {
    const struct env *before;
    STAILQ_HEAD(, traced_map) maps;    /* outermost first */
    STAILQ_HEAD(, decision) decisions; /* in the order of each variable's first change */
    struct traced_map *innermost;

    struct table by_name; /* of struct decision; one with no `rule` is not in the list */
    struct secrets secrets;
    struct buffer secret_values; /* of struct secret_value */
    bool knows_secrets;
    struct varying varying;
    struct arena arena;
    bool failed; /* memory ran out */
};

/* With NULL facts it previews, as map_eval does. `before` counts only in the first call. */
int trace_apply(struct trace *trace, const struct map *map, const char *label,
                const struct facts *facts, const struct env *before, struct error *error);
/* The same for each of several maps, of which there is at least one. */
int trace_apply_all(struct trace *trace, const struct map *const *maps, size_t count,
                    const struct facts *facts, const struct env *before, struct error *error);
void trace_release(struct trace *trace);

/* The rest is for a trace to which all maps have been applied. */

/* Returns NULL if no rule changed the variable. */
const struct decision *trace_decision(const struct trace *trace, const char *name);
/* Whether a per-rank default has left the variable as the rank inherited it. */
bool trace_spares_own(const struct trace *trace, const char *name);
/* Whether a rule that holds names the variable, even a default that did nothing. */
bool trace_names(const struct trace *trace, const char *name);
/* Whether the rule's scope, if it has one, holds for the rank. */
bool trace_rule_holds(const struct traced_map *traced, const struct map_rule *rule);
/* How secret this text is as the variable's value. Besides what secrets.h knows, it finds a secret
 * that is part of another variable, such as a command line. */
enum secrecy trace_secrecy(struct trace *trace, const char *name, const char *value);
/* Fails if `env` doesn't meet a require rule. An outer map's rule sees what inner maps have done.
 */
int trace_check_requirements(struct trace *trace, const struct env *env, struct error *error);
