/* rankenv publish and withdraw: a map for every launcher of a shell, and back. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/operand.h"
#include "client/cli/shell.h"
#include "client/cli/verbs.h"
#include "client/common/maps.h"
#include "client/common/settings.h"
#include "client/launchers/hooks.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

/* The tickets that the shell had before, latest first. Kept there, so that withdraw can go back to
 * the one before even when this map is gone. */
#define EARLIER_VARIABLE "RANKENV_EARLIER_TICKETS"

static void push_ticket(struct env *env)
{
    const char *ticket = env_get(env, TICKET_VARIABLE);
    const char *earlier = env_get(env, EARLIER_VARIABLE);
    struct buffer stack = {0};
    if (!ticket || !*ticket)
        return;
    buffer_format(&stack, "%s%s%s", ticket, earlier ? "," : "", earlier ? earlier : "");
    env_set_buffer(env, EARLIER_VARIABLE, &stack);
}

static int pop_ticket(struct env *env, struct error *error)
{
    const char *earlier = env_get(env, EARLIER_VARIABLE);
    char ticket[TICKET_TEXT_SIZE];
    hooks_disarm(env);
    if (!earlier)
        return 0;
    const char *comma = strchr(earlier, ',');
    text_copy(ticket, sizeof ticket, earlier);
    ticket[strcspn(ticket, ",")] = '\0';
    env_set(env, EARLIER_VARIABLE, comma ? comma + 1 : NULL);
    return hooks_turn_on(env, ticket, error);
}

/* Returns whether it was there. */
static bool drop_earlier_ticket(struct env *env, const char *ticket)
{
    const char *earlier = env_get(env, EARLIER_VARIABLE);
    char *list = must_strdup(earlier ? earlier : "");
    struct buffer kept = {0};
    bool found = false;
    for (char *rest = list, *each; (each = strsep(&rest, ","));) {
        if (strcmp(each, ticket) == 0)
            found = true;
        else
            buffer_format(&kept, "%s%s", kept.size ? "," : "", each);
    }
    if (found)
        env_set(env, EARLIER_VARIABLE, kept.size ? buffer_text(&kept) : NULL);
    buffer_release(&kept);
    free(list);
    return found;
}

static int publish(const struct map *map, const struct publication *publication,
                   const struct shell *shell, struct error *error)
{
    struct arena arena = {0};
    struct map_handle handle;
    struct env *env = must(env_copy(head_env()));
    const Wire__Summary *summary =
        maps_publish(&handle.daemon, map, publication, env, &arena, error);
    int result = -1;
    if (summary) {
        push_ticket(env);
        if (hooks_turn_on(env, summary->ticket, error) == 0)
            result = shell_print_changes(shell, head_env(), env, error);
        text_copy(handle.ticket, sizeof handle.ticket, summary->ticket);
        if (result < 0)
            maps_withdraw(&handle, &arena, &(struct error){0});
    }
    if (result == 0 && isatty(STDOUT_FILENO))
        complain("the map is published; for this shell to carry it, eval the lines above");
    daemon_close(&handle.daemon);
    env_destroy(env);
    arena_release(&arena);
    return result;
}

static int take_ttl(void *arg, const char *value, struct error *error)
{
    int64_t seconds = text_duration(value);
    if (seconds <= 0)
        return error_set(error, "--ttl is a time such as 90s, 15m, 2h or 7d, not '%s'", value);
    ((struct publication *)arg)->ttl_seconds = (uint32_t)seconds;
    return 0;
}

static int take_name(void *arg, const char *value, struct error *error)
{
    if (strchr(value, '='))
        return error_set(error, "'%s' would be taken for a rule; choose another name", value);
    ((struct publication *)arg)->name = value;
    return 0;
}

int verb_publish(char **args)
{
    struct error error;
    struct publication publication = {0};
    const char *shell_name = NULL;
    const char *transport = NULL;
    struct map *map = must(map_create());
    const struct option_spec options[] = {
        {"--name", NULL, "NAME", "what to call it in other commands", .take = take_name,
         .arg = &publication},
        {"--ttl", NULL, "TIME", "end it after this long: 90s, 15m, 2h, 7d", .take = take_ttl,
         .arg = &publication},
        {"--transport", NULL, "auto|tcp|pmix", "how the map travels between nodes",
         .value = &transport},
        SHELL_OPTION(&shell_name),
        {0},
    };
    const struct command_spec command = {
        "publish", "[OPTIONS] RULES",
        "Publishes a map, and prints shell code after which every launcher carries it:\n"
        "\n"
        "  eval \"$(rankenv publish -f train.env)\"\n"
        "  eval \"`rankenv publish --shell csh -f train.env`\"\n"
        "  rankenv publish --shell fish -f train.env | source\n"
        "\n"
        "Without --ttl it lives until it is withdrawn, its batch job ends, or it has gone\n"
        "unused for seven days.",
        options};
    shell_fail_aloud();
    char **rest = options_read(&command, args, map);
    const struct shell *shell = shell_named(shell_name, &error);
    int result = -1;
    if (*rest)
        error_set(&error,
                  "'%s' is no rule, and publish runs no command; see rankenv publish --help",
                  *rest);
    else if (shell && settings_transport(transport, &publication.transport, &error) == 0)
        result = publish(map, &publication, shell, &error);
    map_destroy(map);
    return result < 0 ? complain("%s", error.text) : 0;
}

/* `ticket` is that of a map that has ended, or NULL for the one that the shell carries. */
static int restore_shell(const char *ticket, const struct shell *shell, struct error *error)
{
    struct env *env = must(env_copy(head_env()));
    if (ticket && drop_earlier_ticket(env, ticket))
        complain("warning: this shell's map builds on the one withdrawn; withdraw it too");
    int result = ticket ? 0 : pop_ticket(env, error);
    if (result == 0)
        result = shell_print_changes(shell, head_env(), env, error);
    if (result == 0 && !ticket && isatty(STDOUT_FILENO))
        complain("for launchers in this shell to work again, eval the lines above");
    env_destroy(env);
    return result;
}

/* The shell lets go of its map whatever became of it, or every later launch there would fail. */
static int withdraw(const char *name, const struct shell *shell, struct error *error)
{
    struct arena arena = {0};
    struct map_handle map;
    const char *carried = env_get(head_env(), TICKET_VARIABLE);
    bool opened = maps_open(&map, name, head_env(), error) == 0;
    bool ours = carried && (!name || (opened && strcmp(carried, map.ticket) == 0));
    int result = opened && maps_withdraw(&map, &arena, error) ? 0 : -1;
    if (result < 0 && opened && map.daemon.cause == WIRE__CAUSE__NO_SUCH_MAP &&
        (ours || map.daemon.resent)) {
        if (!map.daemon.resent)
            complain("warning: the map had already ended");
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
        "withdraw", "[OPTIONS] [MAP]",
        "Ends a map on every node; by default the one in $RANKENV_TICKET. For that one it\n"
        "prints the shell code that turns the hooks off:\n"
        "\n"
        "  eval \"$(rankenv withdraw)\"",
        options};
    shell_fail_aloud();
    const char *name = operand_map(&command, args);
    const struct shell *shell = shell_named(shell_name, &error);
    return !shell || withdraw(name, shell, &error) < 0 ? complain("%s", error.text) : 0;
}
