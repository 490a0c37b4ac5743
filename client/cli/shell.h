/* Shell code that turns one environment into another, for eval. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

struct shell;

#define SHELL_OPTION(variable)                                                                     \
    {                                                                                              \
        "--shell", NULL, "sh|csh|fish", "whose syntax to print; sh suits bash, ksh and zsh",       \
            .value = (variable)                                                                    \
    }

/* NULL is sh. A path or a relative such as tcsh will do. Returns NULL if it is unknown. */
const struct shell *shell_named(const char *name, struct error *error);
int shell_print_changes(const struct shell *shell, const struct env *from, const struct env *to,
                        struct error *error);

/* From now on, failing prints a command that fails too: eval of nothing would succeed, and a batch
 * script would go on without its map. */
void shell_fail_aloud(void);
