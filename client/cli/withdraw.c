/* rankenv withdraw: ends a map, and makes the shell let go of it. */
#include <string.h>
#include <unistd.h>

#include "client/cli/delivery_check.h"
#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/shell.h"
#include "client/cli/verbs.h"
#include "client/launchers/slurm/queued.h"
#include "client/rpc/maps.h"
#include "proto/util/program.h"

/* `ticket` is that of a map that has ended, or NULL for the one that the shell carries. */
static int restore_shell(const char *ticket, const struct shell *shell, struct error *error)
{
    struct env *env = check_oom(env_copy(head_env()));
    if (ticket && ticket_stack_drop(env, ticket))
        log_error("warning: this shell's map builds on the one withdrawn; withdraw it too");
    int result = ticket ? 0 : ticket_stack_pop(env, error);
    if (result == 0)
        result = shell_print_changes(shell, head_env(), env, error);
    if (result == 0 && !ticket && isatty(STDOUT_FILENO))
        log_error("for launchers in this shell to work again, eval the lines above");
    env_destroy(env);
    return result;
}

/* The shell lets go of its map whatever became of it, or every later launch there would fail. */
static int withdraw(const char *name, const struct shell *shell, struct error *error)
{
    struct arena arena = {0};
    struct map_handle map;
    const char *carried = env_get(head_env(), TICKET_VARIABLE);
    head_warn_if_unhooked();
    queued_sweep(head_env(), false);
    bool opened = maps_open(&map, name, head_env(), error) == 0;
    bool ours = carried && (!name || (opened && strcmp(carried, map.ticket) == 0));
    const Wire__Status *last = opened ? maps_withdraw(&map, &arena, error) : NULL;
    int result = last ? 0 : -1;
    if (last && delivery_check_launches(last, error) < 0)
        log_error("warning: %s", error->text);
    if (result < 0 && opened && map.daemon.cause == WIRE__CAUSE__NO_SUCH_MAP &&
        (ours || map.daemon.resent)) {
        if (!map.daemon.resent)
            log_error("warning: the map had already ended");
        result = 0;
    }
    if ((ours || result == 0) && restore_shell(ours ? NULL : map.ticket, shell, error) < 0)
        result = -1;
    daemon_close(&map.daemon);
    arena_release(&arena);
    return result;
}

int verb_withdraw(char **args)
{
    struct error error;
    const char *shell_name = NULL;
    const struct option_spec options[] = {SHELL_OPTION(&shell_name), {0}};
    const struct command_spec command = {
        .verb = "withdraw",
        .usage = "[OPTIONS] [MAP]",
        .about =
            "Ends a map on every node; by default the one in $RANKENV_TICKET. For that one it\n"
            "prints the shell code that turns the hooks off:\n"
            "\n"
            "  eval \"$(rankenv withdraw)\"",
        .options = options,
    };
    shell_fail_aloud();
    const char *name = operand_map(&command, args);
    const struct shell *shell = shell_named(shell_name, &error);
    return !shell || withdraw(name, shell, &error) < 0 ? log_error("%s", error.text) : 0;
}
