/* What scopes and templates see of a rank: its environment before any rule, with its facts. */
#pragma once

#include "proto/map/roles.h"
#include "proto/util/env.h"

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
