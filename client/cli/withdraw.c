/* rankenv withdraw: ends a map, and prints the code that removes its ticket from the shell.
 *
 * The shell's present ticket is removed even if the map can't be withdrawn. Otherwise every later
 * launch in that shell would fail. */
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

/* Takes the shell back to its previous ticket. */
static int print_pop_ticket(const struct shell *shell, struct error *error)
{
    struct env *env = check_oom(env_copy(head_env()));
    int result = -1;
    if (shell_pop_ticket(env, error) < 0)
        goto out;
    if (shell_print_changes(shell, head_env(), env, error) < 0)
        goto out;
    if (isatty(STDOUT_FILENO))
        log_error("for launchers in this shell to work again, eval the lines above");
    result = 0;
out:
    env_destroy(env);
    return result;
}

/* Removes the ticket from the shell's earlier ones, if it is among them. */
static int print_drop_ticket(const char *ticket, const struct shell *shell, struct error *error)
{
    struct env *env = check_oom(env_copy(head_env()));
    if (shell_drop_ticket(env, ticket))
        log_error("warning: this shell's map builds on the one withdrawn; withdraw it too");
    int result = shell_print_changes(shell, head_env(), env, error);
    env_destroy(env);
    return result;
}

/* `is_carried` says that the map is the shell's present one, which may have ended already. */
static int end_map(struct map_handle *map, bool is_carried, struct arena *arena,
                   struct error *error)
{
    const Wire__Status *last = maps_withdraw(map, arena, error);
    if (last) {
        if (delivery_check_launches(last, error) < 0)
            log_error("warning: %s", error->text);
        return 0;
    }
    if (map->daemon.cause != WIRE__CAUSE__NO_SUCH_MAP)
        return -1;
    /* The request went twice, and the first one ended the map. */
    if (map->daemon.resent)
        return 0;
    if (!is_carried)
        return -1;
    log_error("warning: the map had already ended");
    return 0;
}

static int withdraw_map(const char *name, const struct shell *shell, struct error *error)
{
    struct arena arena = {0};
    struct map_handle map;
    const char *carried = env_get(head_env(), TICKET_VARIABLE);
    bool is_carried = carried && !name;
    head_warn_if_unhooked();
    queued_reap(head_env(), false);

    int result = maps_open(&map, name, head_env(), error);
    if (result == 0) {
        if (carried && strcmp(carried, map.ticket) == 0)
            is_carried = true;
        result = end_map(&map, is_carried, &arena, error);
    }
    if (is_carried) {
        if (print_pop_ticket(shell, error) < 0)
            result = -1;
    } else if (result == 0) {
        result = print_drop_ticket(map.ticket, shell, error);
    }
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
    shell_print_false_on_failure();
    const char *name = options_read_map_name(&command, args);
    const struct shell *shell = shell_named(shell_name, &error);
    if (!shell)
        return log_error("%s", error.text);
    if (withdraw_map(name, shell, &error) < 0)
        return log_error("%s", error.text);
    return 0;
}
