/* The tickets that a shell carried before its present one. They are kept in its environment, so
 * that withdraw can go back to the one before even when the present map is gone. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

/* Makes `env` carry this ticket, with the hooks on. */
int ticket_stack_push(struct env *env, const char *ticket, struct error *error);
/* Goes back to the ticket before, or turns the hooks off. */
int ticket_stack_pop(struct env *env, struct error *error);
/* Forgets an earlier ticket, and returns whether it was there. */
bool ticket_stack_drop(struct env *env, const char *ticket);
