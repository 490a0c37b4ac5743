/* The commands that start daemons on other hosts. Each starts "rankenvd --node" by the path that
 * it has here; all else goes through its standard input. */
#pragma once

#include "proto/base/arena.h"
#include "proto/base/error.h"
#include "proto/wire/message.h"

/* These return a list in the arena that ends with NULL, or NULL. */
char **starter_ssh(const Wire__Boot *boot, size_t which, struct arena *arena, struct error *error);
/* For the hosts from `first` on. */
char **starter_srun(const Wire__Boot *boot, size_t first, const Wire__SlurmStep *step,
                    struct arena *arena, struct error *error);
char **starter_environment(const Wire__Boot *boot, struct arena *arena);
