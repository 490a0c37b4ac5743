/* The processes that this daemon starts for launches. Each is reaped by its own pid, and is
 * signalled only until then. */
#pragma once

#include <sys/types.h>

#include "proto/util/error.h"

struct child;

/* `ended` may be NULL. It gets the wait status, and the child is freed when it returns. */
struct child *child_adopt(pid_t pid, void (*ended)(void *arg, int status), void *arg);
void child_signal(const struct child *child, int number);

/* Starts argv[0], found along the PATH of `envp`, in a session of its own. `talk` becomes its
 * standard input and output. Returns its pid, or -1. */
pid_t child_spawn(char *const *argv, char *const *envp, int talk, int errors, struct error *error);
