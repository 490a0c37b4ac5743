/* What scopes and templates see of a rank: its environment before any rule, with its facts. */
#pragma once

#include "proto/map/facts.h"
#include "proto/map/map.h"
#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/util/table.h"

/* Roles: names for sets of ranks. A rank has one at most. A later rule wins, both for a rank that
 * two roles claim and for a name that is defined twice. */

struct role {
    const char *name;
    const char *members;
    int32_t size;      /* these two are FACT_UNKNOWN until roles_count can tell */
    int32_t before_us; /* members with a lower rank than ours */
    struct role *earlier;
};

/* Zeroed before use. */
struct roles {
    struct arena arena;
    struct table by_name;
    struct role *latest;
    struct role *own;  /* NULL where the rank has none, or `missing` is needed to tell */
    enum fact missing; /* or FACT_NONE */
};

/* These return -1 when memory runs out. */
int roles_assign(struct roles *roles, const struct map *map, const struct facts *facts);
int roles_count(struct roles *roles, const struct facts *facts);
void roles_release(struct roles *roles);

struct view {
    const struct map *map;
    const struct facts *facts;
    struct facts no_facts;
    struct env *env;
    struct roles roles;
    const char *role; /* "" for none; NULL if it can't be told */
};

/* With NULL facts, every fact is unknown. Returns -1 when memory runs out. Close it either way. */
int view_open(struct view *view, const struct map *map, const struct facts *facts,
              const struct env *before);
void view_close(struct view *view);

/* Says why there is no such fact, and returns -1. */
int view_explain_fact(const struct view *view, enum fact fact, struct error *error);
/* The same for a name that is a fact or a slip for one. Returns false for any other. */
bool view_explain_own_name(const struct view *view, const char *name, struct error *error);
