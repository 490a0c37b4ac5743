/* The changes that a map's rules make to an environment, held back until all have been made.
 *
 * Nothing is copied or searched for each rule, so the cost grows in proportion to the map: a
 * removal by glob is only noted, and looked up when a variable is next needed, and a list is joined
 * only to be read. Names and values are borrowed until the draft is released. Running out of memory
 * sticks, and draft_release reports it. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/map.h"
#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/util/table.h"

/* Set the first three fields and zero the rest. Rules must come in the map's order, but those of
 * clean before all others. */
struct draft {
    const struct map *map;
    struct env *env;                  /* untouched until draft_commit */
    const char *const *own_variables; /* as in struct facts */

    struct arena arena;
    /* The variables that have been looked at, by name and in order. */
    struct table by_name;
    struct draft_variable *first;
    struct draft_variable *last;
    const struct map_rule *clean; /* NULL if no clean rule holds */
    struct globs kept;            /* from that */
    /* The globs of unset rules, each marked with its rule's position in the map, from 1. */
    struct globs removed_everywhere;
    struct globs removed_in_scope;
    bool has_removals;   /* in either set */
    size_t joined_bytes; /* in all lists so far */
    bool failed;
};

void draft_clean(struct draft *draft, const struct map_rule *rule);
void draft_unset(struct draft *draft, const struct map_rule *rule);
/* `kept` and `separator` are as in struct map_change, for a value that was built around the old
 * one. Otherwise they are NULL. */
void draft_set(struct draft *draft, const struct map_rule *rule, const char *value,
               const char *kept, const char *separator);
/* Applies a prepend or an append. */
void draft_extend(struct draft *draft, const struct map_rule *rule, const char *value);

/* Whether the variable is set by now. */
bool draft_has(struct draft *draft, const char *name);
/* Whether a rule other than clean has decided the variable so far. If so, *value is its value, or
 * NULL if it was removed. */
bool draft_look_up(struct draft *draft, const char *name, const char **value);

/* Makes the changes in `env`, and reports each to `changed` unless that is NULL. Returns -1 if a
 * list has grown too long for a variable; with `lenient`, such a list is passed over. */
int draft_commit(struct draft *draft, void (*changed)(void *arg, const struct map_change *change),
                 void *arg, bool lenient, struct error *error);
/* Returns -1 if memory ever ran out. */
int draft_release(struct draft *draft);
