/* A rank as its scopes and templates see it: its environment before any rule, with its facts set
 * as variables. That includes the facts that follow from the map's roles.
 *
 * A rank has one role at most. A later rule wins, both for a rank that two roles claim and for a
 * name that is defined twice. */
#pragma once

#include "proto/map/facts.h"
#include "proto/map/map.h"
#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/util/table.h"

struct roles {
    struct arena arena;
    struct table by_name;
    struct role *latest; /* the head of a list of all */
    struct role *own;    /* NULL where the rank has none, or `missing` is needed to tell */
    enum fact missing;   /* or FACT_NONE */
};

struct view {
    const struct map *map;
    const struct facts *facts;
    struct facts no_facts; /* what `facts` points to if the caller gave none */
    struct env *env;       /* the view's own; to keep it, take it and leave NULL */
    struct roles roles;
    const char *role; /* "" for none; NULL if it can't be told */
};

/* Borrows its arguments. With NULL facts, every fact is unknown. Returns -1 when memory runs out.
 * Close the view either way. */
int view_open(struct view *view, const struct map *map, const struct facts *facts,
              const struct env *before);
void view_close(struct view *view);

/* Says why the rank lacks a fact, in words that follow the name of a rule. Returns -1. */
int view_explain_fact(const struct view *view, enum fact fact, struct error *error);
/* The same for a variable that is a fact, or looks like a misspelled one. Returns false for any
 * other, and leaves the error alone. */
bool view_explain_variable(const struct view *view, const char *name, struct error *error);
