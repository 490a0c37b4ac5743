/* Scopes: terms such as rank=0-3 or role=worker, all of which must hold. */
#pragma once

#include "proto/map/facts.h"
#include "proto/util/error.h"

/* Checks a scope and rewrites it in place with one space between terms and no others. */
int scope_tidy(char *text, struct error *error);
/* Whether `text` starts as a term does, with a key and "=". */
bool scope_starts_term(const char *text);
/* Whether a tidy scope has a host= term. */
bool scope_names_hosts(const char *text);

enum scope_verdict {
    SCOPE_FAILS,
    SCOPE_HOLDS,
    SCOPE_UNDECIDED, /* no term fails, and one needs a fact that is unknown */
};

/* `text` is a tidy scope, and is cut up. `role` is "" for a rank with none and NULL if unknown.
 * *missing gets the fact that an undecided scope needs. */
enum scope_verdict scope_judge(char *text, const struct facts *facts, const char *role,
                               enum fact *missing);

/* Cuts up a tidy scope, and returns what its next term with this key ("role=") lists, or NULL. */
char *scope_next_list(char **cursor, const char *key);

size_t role_name_span(const char *text);
/* The list after "app:", or NULL where the members are ranks. */
const char *role_apps(const char *members);
int role_check(const char *name, const char *members, struct error *error);
