/* Finds and execs a program as a shell would. Unlike execvp it takes the PATH as an argument, since
 * the one that counts is in the program's new environment and not in ours. */
#pragma once

#include <limits.h>

#include "proto/util/error.h"

enum {
    EXEC_MAX_STRING_LENGTH = 128 * 1024 /* with its NUL: the kernel's MAX_ARG_STRLEN */
};

/* Looks for `name` along `search`, a PATH that may be NULL. A name with a slash is only checked.
 * Returns 0, EXIT_NOT_FOUND or EXIT_CANNOT_EXECUTE. */
int exec_find(const char *name, const char *search, char path[PATH_MAX], struct error *error);

/* Returns -1 and names the limit if the kernel would refuse these with E2BIG. `argv` may be NULL.
 */
int exec_check_size(char *const *argv, char *const *envp, struct error *error);

/* execve, with /bin/sh for a script that has no "#!". Returns only on failure, with the exit
 * status that fits. */
int exec_file(const char *path, char *const *argv, char *const *envp, struct error *error);
