/* What the files of the library share. */
#pragma once

#include "client/lib/rankenv.h"
#include "client/rpc/maps.h"

/* This thread's, which rankenv_error shows. Some of our code fills in an error and then succeeds,
 * so it means nothing after a success. */
struct error *library_error(void);

/* Fails if the library lies outside an installation, where it can't find the other parts. */
int library_ready(void);
/* Fails if the argument called `name` is NULL. */
int library_require(const void *argument, const char *name);

/* Borrows the strings of `envp`, or of environ. NULL on failure, also that of library_ready. */
struct env *library_env_in(char *const *envp);
/* One block that the caller frees. */
char **library_env_out(struct env *env);

/* maps_open for a caller's ticket or name. Close the daemon, also after a failure. */
int library_open(struct map_handle *handle, const char *ticket, const struct env *env);

/* The rules, or NULL if the map is missing or has failed. */
const struct map *library_rules(const struct rankenv_map *map);
