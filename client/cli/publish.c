/* rankenv publish: a map for every launcher of a shell. */
#include <string.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/shell.h"
#include "client/cli/slips.h"
#include "client/cli/ticket_stack.h"
#include "client/cli/verbs.h"
#include "client/common/maps.h"
#include "client/common/settings.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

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
        if (ticket_stack_push(env, summary->ticket, error) == 0)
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
    const char *hint = *rest ? slips_file_hint(*rest) : "";
    int result = -1;
    if (*rest)
        error_set(&error, "'%s' is no rule, and publish runs no command%s", *rest,
                  *hint ? hint : "; see rankenv publish --help");
    else if (shell && settings_transport(transport, &publication.transport, &error) == 0)
        result = publish(map, &publication, shell, &error);
    map_destroy(map);
    return result < 0 ? complain("%s", error.text) : 0;
}
