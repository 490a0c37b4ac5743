/* The syntax that picks ranks. A scope is terms such as rank=0-3 or role=worker, all of which must
 * hold. A role is a name for a list of ranks or of apps; view.h works out who has it. */
#pragma once

#include "proto/map/facts.h"
#include "proto/util/error.h"

/* Checks a scope, and rewrites it in place with one space between terms and no other blanks.
 * Returns -1 if it is not valid. */
int scope_normalize(char *text, struct error *error);
/* Whether `text` starts as a term does, with a key and "=". */
bool scope_starts_term(const char *text);
/* Whether a normalized scope has a term with this key, such as "host=". */
bool scope_has_key(const char *text, const char *key);

enum scope_result {
    SCOPE_FAILS,
    SCOPE_HOLDS,
    SCOPE_UNDECIDED, /* no term fails, and one needs a fact that is unknown */
};

/* Tests a normalized scope on a rank, and overwrites `text` as it goes. `role` is "" for a rank
 * with none and NULL if it is unknown. *missing gets the fact that an undecided scope needs. */
enum scope_result scope_match(char *text, const struct facts *facts, const char *role,
                              enum fact *missing);

/* Returns the list of the next term with this key, such as "role=", or NULL. Start *cursor at a
 * normalized scope, which is split in place as by strsep. */
char *scope_next_list(char **cursor, const char *key);

/* Returns -1 unless NAME=MEMBERS is a valid role. */
int scope_check_role(const char *name, const char *members, struct error *error);
/* Returns the list after "app:" in a role's members, or NULL if they are ranks. */
const char *scope_role_apps(const char *members);
