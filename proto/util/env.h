/* An environment: variables in the order in which they came, found by name in constant time.
 * Every string that it returns lives until env_destroy, even if the variable changes. Running out
 * of memory sticks, and makes env_array return NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/util/buffer.h"

struct env;

struct env_variable {
    const char *name;
    const char *value;
};

/* Borrows the strings of `envp`, which may be NULL. Of two with one name the first counts, as it
 * does for getenv. */
struct env *env_create(char *const *envp);
/* Borrows the strings of `original`, which must outlive the copy. */
struct env *env_copy(const struct env *original);
void env_destroy(struct env *env);

/* NULL if it is unset. */
const char *env_get(const struct env *env, const char *name);
/* Copies both. A NULL value unsets. Returns -1 when memory runs out. */
int env_set(struct env *env, const char *name, const char *value);
int env_set_number(struct env *env, const char *name, unsigned long number);
/* The same for text in a buffer, which it releases. A buffer that failed fails the environment. */
int env_set_buffer(struct env *env, const char *name, struct buffer *value);
void env_unset(struct env *env, const char *name);

/* Each variable that is set. Start *cursor at 0. Variables may be changed between calls. */
bool env_next(const struct env *env, size_t *cursor, struct env_variable *variable);
/* Each step that turns `from` into `to`: first what to unset, with a NULL value, then what to set.
 * Start *cursor at 0, and change neither between calls. */
bool env_next_change(const struct env *from, const struct env *to, size_t *cursor,
                     struct env_variable *change);
/* For execve. It lives until env_destroy. */
char **env_array(struct env *env);
bool env_failed(const struct env *env);
