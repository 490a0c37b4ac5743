/* What Open MPI 4 (ORTE) and PRRTE share. Their hook is an agent: words that the launcher puts
 * before each rank's command. Ours go before the user's own agent, which then runs with the map. */
#pragma once

#include "client/launchers/launcher.h"

#define AGENT_DEFER_FLAG "--program"
#define AGENT_MCA_FLAGS "mca gmca prtemca"

/* Returns `agent` without ours at its front, or NULL if nothing is left. `agent` may be NULL. */
const char *agent_without_ours(const char *agent);
/* Appends our agent for this launcher, then `own`, which may be NULL or already hold ours. */
void agent_compose(struct buffer *out, const struct hook *hook, const char *launcher,
                   const char *own);

/* For a launcher that reads its agent from the variable `name`. */
void agent_arm(struct env *env, const char *name, const struct hook *hook, const char *launcher);
/* The same, with `own` as the user's agent if it isn't empty. It releases `own`. */
void agent_arm_with(struct env *env, const char *name, const struct hook *hook,
                    const char *launcher, struct buffer *own);
void agent_disarm(struct env *env, const char *name);

/* The syntax of mpirun in Open MPI 4 and 5, and of prterun and prun. */
command_syntax agent_syntax;
extern const struct command_options agent_options;

/* Returns the first word from `from` on that is the value of one of these MCA parameters, or 0. */
size_t agent_find_mca(const struct argv *command, const char *const *parameters, size_t from);
/* Puts ours before the agent that `value`, in word `holder`, names. */
void agent_insert(struct argv *command, size_t holder, const char *value, const struct hook *hook,
                  const char *launcher);
/* Puts ours into each `--mca PARAMETER AGENT` on the command line, which outranks the variable. */
void agent_wrap_mca(struct argv *command, const char *parameter, const struct hook *hook,
                    const char *launcher);

/* These launchers refuse a program that isn't in their own PATH, before any agent runs. Where the
 * map changes PATH, this puts "rankenv-exec --program" in front, for them to find instead.
 * Returns 0, or -1. */
int agent_defer_search(struct argv *command, const struct env *env, const struct hook *hook,
                       struct error *error);
/* In the rank: takes those words out again, also from what MPI is told of the command. Returns the
 * rest of `argv`. */
char **agent_strip_defer_flag(char **argv, struct env *env);

/* These find what the user or the site has set an MCA parameter to, other than by --mca. Our agent
 * comes by a variable, which outranks every file, so theirs has to be read here to be kept.
 *
 * They look where the launcher that is about to run would, in its order, and put the value of the
 * first of `names` that is set into `value`, which otherwise stays empty. The first returns -1 if
 * the site has fixed the parameter, so that no variable can change it. */
int agent_read_orte_setting(const char *const *names, const struct argv *command,
                            const struct env *env, const struct hook *hook, struct buffer *value,
                            struct error *error);
void agent_read_prrte_setting(const char *const *names, const struct argv *command,
                              const struct env *env, const struct hook *hook, struct buffer *value);
