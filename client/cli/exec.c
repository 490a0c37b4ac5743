/* rankenv exec: applies maps to this one process, and execs the program in its place. Under a
 * launcher that has no hook, the process is still a rank, and gets that launcher's facts. */
#include <string.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "client/launchers/start.h"
#include "client/launchers/whoami.h"
#include "client/rpc/maps.h"
#include "proto/util/program.h"

/* Whether a hook has already applied the ticket's map to `env`. */
static bool has_taken_map(const struct env *env, const char *ticket)
{
    struct ticket parsed;
    struct error malformed;
    const char *taken = env_get(env, TAKEN_VARIABLE);
    if (!taken || ticket_parse(ticket, &parsed, &malformed) < 0)
        return false;
    return strcmp(parsed.id, taken) == 0;
}

/* Sets *ticket to that of the named map, or else the one that `env` carries, or else NULL. */
static int choose_ticket(const char *named, const struct env *env, const char **ticket,
                         struct error *error)
{
    static struct map_handle map;
    const char *carried = env_get(env, TICKET_VARIABLE);
    *ticket = NULL;
    if (!named && (!carried || !*carried))
        return 0;
    *ticket = map.ticket;
    return maps_open(&map, named, env, error);
}

int verb_exec(char **args)
{
    /* These are never freed. They are static so that a leak checker can still reach them. */
    static struct injection injection;
    static struct start start;
    static struct env *env;
    struct error error;
    const char *named = NULL;
    const char *launcher = NULL;
    struct map *own = check_oom(map_create());
    const struct option_spec options[] = {
        {"--ticket", NULL, "MAP", "the published map to apply first; by default $RANKENV_TICKET",
         .value = &named},
        {"--launcher", NULL, "NAME",
         "whose rank this is, or 'none'; by default found from its parents", .value = &launcher},
        {0},
    };
    const struct command_spec command = {
        .verb = "exec",
        .usage = "[OPTIONS] [RULES] [--] PROGRAM...",
        .about =
            "Applies a published map, then RULES, to this one process, and runs PROGRAM. It is\n"
            "for a serial job, or for a launcher that has no hook: jsrun ... rankenv exec ./app",
        .options = options,
    };
    start.own = own;
    start.argv = options_read(&command, args, own);
    if (!start.argv[0])
        return log_error("no program follows the rules; see rankenv exec --help");

    env = check_oom(env_copy(head_env()));
    if (choose_ticket(named, env, &start.ticket, &error) < 0)
        return log_error("%s", error.text);
    int identity = whoami(env, launcher, &start.launcher, &injection, &error);
    if (identity < 0)
        return log_error("%s", error.text);
    injection.taken = identity == WHOAMI_HOOKED && start.ticket && has_taken_map(env, start.ticket);
    return start_rank(&start, &injection, env);
}
