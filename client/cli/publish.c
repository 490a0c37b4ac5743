/* rankenv publish: a map for every launcher of a shell. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/shell.h"
#include "client/cli/verbs.h"
#include "client/inject/map_stack.h"
#include "client/inject/publish.h"
#include "client/launchers/hooks.h"
#include "client/rpc/maps.h"
#include "client/rpc/settings.h"
#include "proto/map/eval.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* Of a chain that failed to load. A private daemon that can't be reached has taken its maps along.
 */
static bool has_ended(const struct map_stack *stack)
{
    struct ticket ticket;
    const struct stacked_map *failed = stack->maps;
    if (stack->count == 0)
        return true;
    return !failed->map && ticket_parse(failed->ticket, &ticket, &(struct error){0}) == 0 &&
           (failed->daemon.cause == WIRE__CAUSE__NO_SUCH_MAP ||
            (failed->daemon.cause == WIRE__CAUSE__UNREACHABLE && !ticket.origin.site));
}

/* Leaves the maps that `env` still carries in `chain`, which stays empty if they can't be had. */
static int drop_ended_maps(struct env *env, struct map_stack *stack, struct error *error)
{
    int dropped = 0;
    for (const char *ticket; (ticket = env_get(env, TICKET_VARIABLE)) && *ticket; dropped++) {
        if (map_stack_fetch(stack, ticket, env, error) == 0)
            break;
        bool ended = has_ended(stack);
        map_stack_release(stack);
        if (!ended)
            break;
        if (ticket_stack_pop(env, error) < 0)
            return -1;
    }
    if (dropped == 1)
        log_error("this shell's earlier map has ended, and is dropped");
    else if (dropped)
        log_error("this shell's last %d maps have ended, or built on one that has, and are dropped",
                  dropped);
    return 0;
}

/* The shell that reads our output: the nearest ancestor that doesn't write to the same place. A
 * script or subshell that publishes the files again must leave its parent's map as it is. */
static uint64_t identify_shell(void)
{
    char path[64];
    struct stat ours = {0};
    struct stat theirs;
    struct process shell = {.parent = getppid()};
    fstat(STDOUT_FILENO, &ours);
    do {
        if (!process_read(shell.parent, &shell))
            break;
        snprintf(path, sizeof path, "/proc/%d/fd/1", shell.pid);
    } while (S_ISFIFO(ours.st_mode) && stat(path, &theirs) == 0 && theirs.st_dev == ours.st_dev &&
             theirs.st_ino == ours.st_ino);
    return shell.start_ticks << 32 | (uint64_t)shell.pid;
}

/* Replaces the map that this shell has published from the same files. Returns 1 if that has been
 * done in its place, and 0 if `map` is still to be published. */
static int replace_same_files(const struct map *map, const struct publication *publication,
                              const struct map_stack *stack, struct env *env, struct error *error)
{
    struct arena arena = {0};
    struct map_handle old;
    size_t which = 0;
    while (which < stack->count && map_files_key(stack->maps[which].map) != map_files_key(map))
        which++;
    if (!map_files_key(map) || which == stack->count)
        return 0;
    if (maps_open(&old, stack->maps[which].ticket, env, error) < 0)
        return -1;
    const Wire__Status *status = maps_inspect(&old, &arena, error);
    int result = status ? 0 : -1;
    if (status && (!publication->name || strcmp(status->summary->name, publication->name) == 0)) {
        /* A new version can't have another lifetime or transport. */
        if (!publication->ttl_seconds && !publication->transport)
            result = maps_overwrite(&old, map, &arena, error) ? 1 : -1;
        else if (which + 1 == stack->count)
            result = maps_withdraw(&old, &arena, error) ? ticket_stack_pop(env, error) : -1;
    }
    daemon_close(&old.daemon);
    arena_release(&arena);
    return result;
}

static int publish_anew(const struct map *map, const struct publication *publication,
                        const struct shell *shell, struct env *env, struct error *error)
{
    struct arena arena = {0};
    struct map_handle handle;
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
        log_error("the map is published; for this shell to carry it, eval the lines above");
    daemon_close(&handle.daemon);
    arena_release(&arena);
    return result;
}

/* What a map that is in force sets can't be told here. */
static int check_names(const struct map *map, const struct map_stack *outer, struct error *error)
{
    int lacks = map_check_names(map, head_plain_env(), error);
    if (lacks > 0 && outer->count == 0)
        log_error("warning: a rank whose node lacks it won't start: %s", error->text);
    return lacks < 0 ? -1 : 0;
}

static int publish(struct map *map, const struct publication *publication,
                   const struct shell *shell, struct error *error)
{
    struct map_stack stack = {0};
    struct env *env = check_oom(env_copy(head_env()));
    if (map_files_key(map))
        map_set_files_key(map, map_files_key(map) ^ identify_shell());
    int result = drop_ended_maps(env, &stack, error) < 0 || check_names(map, &stack, error) < 0
                     ? -1
                     : replace_same_files(map, publication, &stack, env, error);
    if (result == 0)
        result = publish_anew(map, publication, shell, env, error);
    else if (result > 0)
        result = hooks_turn_on(env, env_get(env, TICKET_VARIABLE), error) < 0
                     ? -1
                     : shell_print_changes(shell, head_env(), env, error);
    map_stack_release(&stack);
    env_destroy(env);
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
    struct map *map = check_oom(map_create());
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
        .verb = "publish",
        .usage = "[OPTIONS] RULES",
        .about =
            "Publishes a map, and prints shell code after which every launcher carries it:\n"
            "\n"
            "  eval \"$(rankenv publish -f train.env)\"\n"
            "  eval \"`rankenv publish --shell csh -f train.env`\"\n"
            "  rankenv publish --shell fish -f train.env | source\n"
            "\n"
            "Without --ttl it lives until it is withdrawn, its batch job ends, or it has gone\n"
            "unused for seven days. Publishing the same files again replaces their map.",
        .options = options,
    };
    shell_fail_aloud();
    char **rest = options_read(&command, args, map);
    const struct shell *shell = shell_named(shell_name, &error);
    const char *hint = *rest ? hints_file_hint(*rest) : "";
    int result = -1;
    if (*rest)
        error_set(&error, "'%s' is no rule, and publish runs no command%s", *rest,
                  *hint ? hint : "; see rankenv publish --help");
    else if (shell && settings_transport(transport, &publication.transport, &error) == 0)
        result = publish(map, &publication, shell, &error);
    map_destroy(map);
    return result < 0 ? log_error("%s", error.text) : 0;
}
