/* An agent is words that a launcher puts before each rank's command. Ours go before the user's own,
 * which then runs with the map. */
#pragma once

#include "client/launchers/launcher.h"

#define AGENT_DEFER_FLAG "--program"
#define AGENT_MCA_FLAGS "mca gmca prtemca"

/* What is left of an agent, which may be NULL, without ours: NULL if that was all. */
const char *agent_without_ours(const char *agent);
/* Appends our agent for this launcher, then `own`, which may be NULL or already hold ours. */
void agent_compose(struct buffer *out, const struct hook *hook, const char *launcher,
                   const char *own);

/* For a launcher that reads its agent from the variable `name`. */
void agent_arm(struct env *env, const char *name, const struct hook *hook, const char *launcher);
/* The same with `own`, which it releases, as the user's. */
void agent_arm_with(struct env *env, const char *name, const struct hook *hook,
                    const char *launcher, struct buffer *own);
void agent_disarm(struct env *env, const char *name);

/* The syntax of mpirun in Open MPI 4 and 5, and of prterun and prun. */
command_syntax agent_syntax;
extern const struct command_options agent_options;

/* The first word from `from` on that is the value of one of these MCA parameters, or 0. */
size_t agent_find_mca(const struct argv *command, const char *const *parameters, size_t from);
/* Puts ours before the agent that `value`, in word `holder`, names. */
void agent_insert(struct argv *command, size_t holder, const char *value, const struct hook *hook,
                  const char *launcher);
/* Puts ours into each `--mca PARAMETER AGENT` on the command line, which outranks the variable. */
void agent_wrap_mca(struct argv *command, const char *parameter, const struct hook *hook,
                    const char *launcher);

/* These launchers refuse a program that isn't in their own PATH, before any agent runs. Where the
 * map changes PATH, this puts "rankenv-exec --program" in front, for them to find instead. */
int agent_defer_search(struct argv *command, const struct env *env, const struct hook *hook,
                       struct error *error);
/* In the rank: takes those words out again, also from what MPI is told of the command. */
char **agent_undefer(char **argv, struct env *env);

/* Each puts the value of the first of `names` that is set into `value`, which stays empty if none
 * is. They look where the launcher that is about to run would, in its order. */
int mca_find_for_orte(const char *const *names, const struct argv *command, const struct env *env,
                      const struct hook *hook, struct buffer *value, struct error *error);
void mca_find_for_prrte(const char *const *names, const struct argv *command, const struct env *env,
                        const struct hook *hook, struct buffer *value);
