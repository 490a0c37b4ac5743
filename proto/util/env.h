/* An environment: variables in the order in which they were first set, found by name in constant
 * time.
 *
 * Every string that it returns lives until env_destroy, even if the variable changes. Running out
 * of memory is remembered and makes env_array return NULL, so a caller may check once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/util/buffer.h"

struct env;

struct env_variable {
    const char *name;
    const char *value;
};

/* These three return NULL when memory runs out. The caller destroys the result. */

/* Borrows the strings of `envp`, which may be NULL. Of two entries with one name the first counts,
 * as it does for getenv. An entry with no "=" is dropped. */
struct env *env_create(char *const *envp);
/* An empty one, for about so many variables. */
struct env *env_create_with_room(size_t count);
/* Borrows the strings of `original`, which must outlive the copy. */
struct env *env_copy(const struct env *original);
/* Sets all the variables of `base`, at little cost for each. `base` must outlive `env` and not
 * change. It has no unset variable, and neither has a base yet. Returns 0 or -1. */
int env_merge_base(struct env *env, const struct env *base);
/* Accepts NULL. */
void env_destroy(struct env *env);

/* Returns the value, or NULL if the variable is unset. */
const char *env_get(const struct env *env, const char *name);
/* Copies the name and the value. A NULL value unsets. Returns 0, or -1 when memory runs out. */
int env_set(struct env *env, const char *name, const char *value);
int env_set_number(struct env *env, const char *name, unsigned long number);
/* The same for text in a buffer, which it releases. A failed buffer fails the environment. */
int env_set_buffer(struct env *env, const char *name, struct buffer *value);
void env_unset(struct env *env, const char *name);

/* Gives the next variable that is set, or returns false at the end. Start *cursor at 0. Variables
 * may be changed between calls. */
bool env_next(const struct env *env, size_t *cursor, struct env_variable *variable);
/* Gives the next of the changes that turn `from` into `to`: first each variable to unset, with a
 * NULL value, and then each to set. Start *cursor at 0, and change neither between calls. */
bool env_next_change(const struct env *from, const struct env *to, size_t *cursor,
                     struct env_variable *change);
/* Returns the entries for execve, which live until env_destroy, or NULL if memory has run out. */
char **env_array(struct env *env);
/* Whether memory has run out in any change so far. */
bool env_failed(const struct env *env);
