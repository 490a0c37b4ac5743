/* What publish and withdraw do to the calling shell. They can't change its environment, so they
 * edit a copy, and print the difference as code for the shell to eval. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

/* The syntax of one family of shells. */
struct shell;

/* The row for --shell in a table of options. */
#define SHELL_OPTION(variable)                                                                     \
    {                                                                                              \
        "--shell", NULL, "sh|csh|fish", "whose syntax to print; sh suits bash, ksh and zsh",       \
            .value = (variable)                                                                    \
    }

/* `name` is a shell's name or path, or NULL for sh. Returns static data, or NULL if unknown. */
const struct shell *shell_named(const char *name, struct error *error);
/* Prints the code that turns `from` into `to`, once all of it is known. Returns 0 or -1. */
int shell_print_changes(const struct shell *shell, const struct env *from, const struct env *to,
                        struct error *error);
/* From now on, an exit with a failure prints "false;" unless stdout is a terminal. An eval of
 * nothing would succeed, and a batch script would go on without its map. */
void shell_print_false_on_failure(void);

/* A shell's tickets form a stack. The earlier ones are kept in its environment, so that withdraw
 * can go back to the previous one even if the present map is gone. */

/* Makes `env` carry this ticket, with the hooks on. Returns 0 or -1. */
int shell_push_ticket(struct env *env, const char *ticket, struct error *error);
/* Goes back to the previous ticket, or turns the hooks off if there is none. Returns 0 or -1. */
int shell_pop_ticket(struct env *env, struct error *error);
/* Removes one of the earlier tickets, and returns whether it was there. */
bool shell_drop_ticket(struct env *env, const char *ticket);
