/* librankenv: rankenv for runtimes and launchers. api.md in the manual is the guide.
 *
 * It never prints, exits or starts a thread. A function that fails returns NULL or -1, and
 * rankenv_error() says why. Calls block while a daemon answers. Any thread may call any function,
 * but one map belongs to one thread at a time.
 *
 * An `envp` is an environment as execve takes it; NULL stands for `environ`. Tickets and
 * environments that are returned are one block each, for the caller to free(). */
#ifndef RANKENV_H
#define RANKENV_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Of the library that is loaded, such as "0.1.0". */
const char *rankenv_version(void);
/* One line on this thread's latest failure. It never shows a variable's value. */
const char *rankenv_error(void);

/* Building a map. After one failure it may be partial, so every later use of it fails too, with
 * the same error: it is enough to check the call that publishes it. */

struct rankenv_map;

/* Forward rules copy from `envp`, as it is now. */
struct rankenv_map *rankenv_map_new(char *const *envp);
void rankenv_map_free(struct rankenv_map *map);

/* Sets a variable, verbatim. */
int rankenv_map_set(struct rankenv_map *map, const char *name, const char *value);
/* Adds any rule of rankenv-map(5), as "--WORD ARGUMENT" does on a command line:
 * ("prepend", "PATH=/opt/bin"), ("on", "rank=0"), ("preset", "torch"), ("clean", NULL). */
int rankenv_map_rule(struct rankenv_map *map, const char *word, const char *argument);
/* Adds the rules of a map file that is in memory. Errors and `explain` call it `file`. */
int rankenv_map_parse(struct rankenv_map *map, const char *file, const void *text, size_t size);
/* The warnings about its rules so far, a line each, or "". Valid until the map is next used. */
const char *rankenv_map_warnings(struct rankenv_map *map);

/* Publishing. Wherever a ticket is taken, the name of a map on this node will do too. */

/* Returns the ticket. A map that `envp` already carries applies first. `options` is NULL, or a list
 * of these, ended by NULL:
 *
 *     "name=NAME"        what to call it
 *     "ttl=TIME"         it ends after 90s, 15m, 2h or 7d at the latest
 *     "transport=HOW"    auto, tcp or pmix
 *     "lifetime=process" it ends with the calling process: the default
 *     "lifetime=job"     it outlives that, as with `rankenv publish` */
char *rankenv_publish(const struct rankenv_map *map, const char *const *options, char *const *envp);
/* These make a new version, with the rules of `map` after the old ones or in their place, and
 * return its number. Launches that have begun keep theirs. */
long rankenv_update(const char *ticket, const struct rankenv_map *map);
long rankenv_replace(const char *ticket, const struct rankenv_map *map);
/* Fails unless some rank has taken the map, and every rank of every launch has. */
int rankenv_check(const char *ticket);
/* Ends the map on every node. */
int rankenv_withdraw(const char *ticket);

/* Getting it to ranks. */

/* For starting somebody else's launcher: `envp` with the hooks on, so that srun or mpirun, started
 * with it, gives the map to its ranks. */
char **rankenv_launcher_env(const char *ticket, char *const *envp);

/* A list of facts ends with a NULL name. "rank" and "size" are required; a rule that needs another
 * which is left out is an error. The others are "local_rank", "local_size", "app", "node_rank" with
 * "nodes", "cross_rank" with "cross_size", and one "app_size" for each app, in order. */
struct rankenv_fact {
    const char *name;
    long value;
};

/* For being the launcher: the environment of a rank that would otherwise get `envp`. Call it on the
 * rank's node. The publisher has the receipt when it returns, also of a failure, after which the
 * rank must not start. `launcher` is your name. `launch` is the same in all ranks of one launch,
 * and in no other launch of this map.
 *
 * If the map names facts that ranks agree on, this waits for rank 0's call; and unless `facts` has
 * the nodes and app sizes that the map names, for every rank's. For the root address and the
 * cross facts it waits for that of each node's local rank 0. */
char **rankenv_rank_env(const char *ticket, const char *launcher, const char *launch,
                        const struct rankenv_fact *facts, char *const *envp);
/* The same for the calling process, whose facts are found as `rankenv exec` finds them. */
char **rankenv_own_env(const char *ticket, char *const *envp);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
