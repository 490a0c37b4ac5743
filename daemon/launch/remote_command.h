/* The commands that start daemons on other hosts. Each starts "rankenvd --node" by the path that
 * it has here; all else goes through its standard input. */
#pragma once

#include "proto/util/arena.h"
#include "proto/util/error.h"
#include "proto/wire/message.h"

/* These return a list in the arena that ends with NULL, or NULL. */
char **remote_command_ssh(const Wire__Bootstrap *bootstrap, size_t which, struct arena *arena,
                          struct error *error);
/* For the hosts from `first` on. */
char **remote_command_srun(const Wire__Bootstrap *bootstrap, size_t first,
                           const Wire__SlurmStep *step, struct arena *arena, struct error *error);
char **remote_command_environment(const Wire__Bootstrap *bootstrap, struct arena *arena);
