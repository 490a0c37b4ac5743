#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

/* Shell code that turns one environment into another, for eval. */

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

/* The tickets that a shell carried before its present one. They are kept in its environment, so
 * that withdraw can go back to the one before even when the present map is gone. */

/* Makes `env` carry this ticket, with the hooks on. */
int ticket_stack_push(struct env *env, const char *ticket, struct error *error);
/* Goes back to the ticket before, or turns the hooks off. */
int ticket_stack_pop(struct env *env, struct error *error);
/* Forgets an earlier ticket, and returns whether it was there. */
bool ticket_stack_drop(struct env *env, const char *ticket);
