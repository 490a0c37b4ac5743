/* The changes that rules make to an environment, held back until all have been made. Nothing is
 * copied or searched for each rule: a removal by glob is only noted, and looked up when a variable
 * is next needed, and a list is joined only to be read. Text is borrowed. Running out of memory
 * sticks. */
#pragma once

#include "proto/map/eval.h"
#include "proto/map/globs.h"
#include "proto/map/map.h"
#include "proto/util/arena.h"
#include "proto/util/table.h"

/* Zeroed but for its first three. Rules must come in the map's order, clean first. */
struct draft {
    const struct map *map;
    struct env *env;                  /* untouched until draft_commit */
    const char *const *own_variables; /* as in struct facts */
    struct arena arena;
    struct table by_name;
    struct variable *first;
    struct variable *last;
    const struct map_rule *clean;
    struct globs kept;
    struct globs removed_everywhere; /* marked with each rule's position, from 1 */
    struct globs removed_in_scope;
    size_t joined; /* bytes, in all lists so far */
    bool removes;
    bool failed;
};

void draft_clean(struct draft *draft, const struct map_rule *rule);
void draft_unset(struct draft *draft, const struct map_rule *rule);
void draft_set(struct draft *draft, const struct map_rule *rule, const char *value);
/* The same for a value that was built around the old one; see struct map_change. */
void draft_set_around(struct draft *draft, const struct map_rule *rule, const char *value,
                      const char *kept, const char *separator);
/* A prepend or an append. */
void draft_extend(struct draft *draft, const struct map_rule *rule, const char *value);

/* Whether the variable is set by now. */
bool draft_has(struct draft *draft, const char *name);
/* Whether a rule other than clean has decided it so far. Then *value is NULL if it was removed. */
bool draft_look_up(struct draft *draft, const char *name, const char **value);

/* Makes the changes in `env`. With `lenient`, a list that has grown too long is passed over. */
int draft_commit(struct draft *draft, const struct map_observer *observer, bool lenient,
                 struct error *error);
/* Returns -1 if memory ever ran out. */
int draft_release(struct draft *draft);
