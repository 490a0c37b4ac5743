/* Roles: names for sets of ranks. A rank has one at most. A later rule wins, both for a rank that
 * two roles claim and for a name that is defined twice. */
#pragma once

#include "proto/map/fact_names.h"
#include "proto/map/facts.h"
#include "proto/map/map.h"
#include "proto/util/arena.h"
#include "proto/util/table.h"

size_t role_name_span(const char *text);
int role_check(const char *name, const char *members, struct error *error);
/* The list after "app:", or NULL where the members are ranks. */
const char *role_apps(const char *members);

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
