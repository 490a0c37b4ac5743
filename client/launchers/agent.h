/* An agent is words that a launcher puts before each rank's command. Ours go before the user's own,
 * which then runs with the map. */
#pragma once

#include "client/launchers/launcher.h"

/* Appends our agent for this launcher, then `own`, which may be NULL or already hold ours. */
void agent_compose(struct buffer *out, const struct hook *hook, const char *launcher,
                   const char *own);

/* For a launcher that reads its agent from the variable `name`. */
void agent_arm(struct env *env, const char *name, const struct hook *hook, const char *launcher);
void agent_disarm(struct env *env, const char *name);

/* Puts ours into each `--mca PARAMETER AGENT` on the command line, which outranks the variable. */
void agent_wrap_mca(struct command *command, const char *parameter, const struct hook *hook,
                    const char *launcher);
