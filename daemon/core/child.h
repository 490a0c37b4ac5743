/* The daemon's child processes: remote commands, steps and rankenv-pmix.
 *
 * Each is reaped by its own pid, and can be signalled only until then, so a signal never reaches a
 * later process with the same pid. */
#pragma once

#include <sys/types.h>

#include "proto/util/error.h"

struct child;

/* Starts argv[0], found along the PATH of `envp`, in a session of its own. `stdio_fd` becomes its
 * standard input and output; the caller still owns both descriptors. Returns the pid, which the
 * caller passes to child_adopt, or -1. */
pid_t child_spawn(char *const *argv, char *const *envp, int stdio_fd, int stderr_fd,
                  struct error *error);

/* Reaps the process when it ends, and calls `on_end`, which may be NULL, with the wait status. The
 * returned child is freed after that call. */
struct child *child_adopt(pid_t pid, void (*on_end)(void *arg, int status), void *arg);
/* Signals the child's whole process group. */
void child_signal(const struct child *child, int number);
