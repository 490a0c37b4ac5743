/* rankenv publish: stores a map in a daemon, and prints the code after which every launcher in the
 * calling shell carries it.
 *
 * A new map goes on top of those that the shell carries already. The exception is a map from the
 * same files as one that this same shell has published: it replaces that one, so that a line which
 * was deleted from a file no longer applies. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/record/recorder.h"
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

/* For a stack that failed to load: whether that is because one of its maps has ended. The maps of a
 * private daemon that can't be reached have ended with it. */
static bool stack_has_ended(const struct map_stack *stack)
{
    struct ticket ticket;
    struct error malformed;
    const struct stacked_map *failed = &stack->maps[0];
    if (stack->count == 0)
        return true;
    if (failed->map || ticket_parse(failed->ticket, &ticket, &malformed) < 0)
        return false;
    if (failed->daemon.cause == WIRE__CAUSE__UNREACHABLE)
        return !ticket.origin.site;
    return failed->daemon.cause == WIRE__CAUSE__NO_SUCH_MAP;
}

/* Pops the tickets of ended maps from `env`. The maps that it still carries are left in `stack`,
 * which stays empty if they can't be fetched. */
static int drop_ended_maps(struct env *env, struct map_stack *stack, struct error *error)
{
    int dropped = 0;
    for (;;) {
        const char *ticket = env_get(env, TICKET_VARIABLE);
        if (!ticket || !*ticket)
            break;
        if (map_stack_fetch(stack, ticket, env, error) == 0)
            break;
        bool ended = stack_has_ended(stack);
        map_stack_release(stack);
        if (!ended)
            break;
        if (shell_pop_ticket(env, error) < 0)
            return -1;
        dropped++;
    }
    if (dropped == 1)
        log_error("this shell's earlier map has ended, and is dropped");
    else if (dropped)
        log_error("this shell's last %d maps have ended, or built on one that has, and are dropped",
                  dropped);
    return 0;
}

static bool writes_to_pipe(pid_t pid, const struct stat *pipe_status)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/1", pid);
    if (!S_ISFIFO(pipe_status->st_mode) || stat(path, &status) < 0)
        return false;
    return status.st_dev == pipe_status->st_dev && status.st_ino == pipe_status->st_ino;
}

/* Returns a number for the shell that reads our output, which is the nearest ancestor that doesn't
 * write to the same pipe. A script or subshell that publishes the same files gets another number,
 * and so leaves its parent's map as it is. */
static uint64_t identify_shell(void)
{
    struct stat our_stdout = {0};
    struct process shell = {.parent = getppid()};
    fstat(STDOUT_FILENO, &our_stdout);
    while (process_read(shell.parent, &shell)) {
        if (!writes_to_pipe(shell.pid, &our_stdout))
            break;
    }
    return shell.start_ticks << 32 | (uint64_t)shell.pid;
}

/* Returns the outermost map of the stack that has the same files key as `map`, or NULL. */
static const struct stacked_map *find_same_files(const struct map_stack *stack,
                                                 const struct map *map)
{
    if (!map_files_key(map))
        return NULL;
    for (size_t i = 0; i < stack->count; i++)
        if (map_files_key(stack->maps[i].map) == map_files_key(map))
            return &stack->maps[i];
    return NULL;
}

/* Replaces the map that this shell has published from the same files. Returns 1 if `map` has become
 * its next version, 0 if `map` is still to be published, or -1. */
static int replace_same_files(const struct map *map, const struct publication *publication,
                              const struct map_stack *stack, struct env *env, struct error *error)
{
    struct arena arena = {0};
    struct map_handle old;
    const struct stacked_map *same = find_same_files(stack, map);
    if (!same)
        return 0;
    if (maps_open(&old, same->ticket, env, error) < 0)
        return -1;

    int result = -1;
    const Wire__Status *status = maps_inspect(&old, &arena, error);
    if (!status)
        goto out;
    if (publication->name && strcmp(status->summary->name, publication->name) != 0) {
        result = 0;
        goto out;
    }
    if (!publication->ttl_seconds && !publication->transport && !publication->record) {
        result = maps_overwrite(&old, map, &arena, error) ? 1 : -1;
        goto out;
    }
    /* A new version can't have another lifetime, transport or record, so a new map is needed. The
     * old one is withdrawn, unless others build on it. */
    if (same != &stack->maps[stack->count - 1])
        result = 0;
    else if (maps_withdraw(&old, &arena, error))
        result = shell_pop_ticket(env, error);
out:
    daemon_close(&old.daemon);
    arena_release(&arena);
    return result;
}

static int print_push_ticket(const char *ticket, const struct shell *shell, struct env *env,
                             struct error *error)
{
    if (shell_push_ticket(env, ticket, error) < 0)
        return -1;
    return shell_print_changes(shell, head_env(), env, error);
}

static int publish_new_map(const struct map *map, const struct publication *publication,
                           const struct shell *shell, struct env *env, struct error *error)
{
    struct arena arena = {0};
    struct map_handle handle;
    int result = -1;
    const Wire__Summary *summary =
        maps_publish(&handle.daemon, map, publication, env, &arena, error);
    if (!summary)
        goto out;
    text_copy(handle.ticket, sizeof handle.ticket, summary->ticket);
    struct recorder recorder;
    if ((publication->record && recorder_start(&recorder, publication->record, summary->ticket,
                                               RECORDER_FOR_SHELL, error) < 0) ||
        print_push_ticket(summary->ticket, shell, env, error) < 0) {
        /* No shell has the ticket, so nobody would withdraw the map later. */
        struct error ignored;
        maps_withdraw(&handle, &arena, &ignored);
        goto out;
    }
    if (isatty(STDOUT_FILENO))
        log_error("the map is published; for this shell to carry it, eval the lines above");
    result = 0;
out:
    daemon_close(&handle.daemon);
    arena_release(&arena);
    return result;
}

/* Checks the variables that the map's rules read. There is no warning under an outer map, which may
 * set the one that is missing here. */
static int check_names(const struct map *map, const struct map_stack *outer, struct error *error)
{
    int lacks = map_check_names(map, head_plain_env(), error);
    if (lacks > 0 && outer->count == 0)
        log_error("warning: a rank whose node lacks it won't start: %s", error->text);
    return lacks < 0 ? -1 : 0;
}

static int publish_for_shell(struct map *map, const struct publication *publication,
                             const struct shell *shell, struct error *error)
{
    struct map_stack stack = {0};
    struct env *env = check_oom(env_copy(head_env()));
    int result = -1;
    if (map_files_key(map))
        map_set_files_key(map, map_files_key(map) ^ identify_shell());
    if (drop_ended_maps(env, &stack, error) < 0)
        goto out;
    if (check_names(map, &stack, error) < 0)
        goto out;
    int replaced = replace_same_files(map, publication, &stack, env, error);
    if (replaced < 0)
        goto out;
    if (!replaced) {
        result = publish_new_map(map, publication, shell, env, error);
        goto out;
    }
    if (hooks_turn_on(env, env_get(env, TICKET_VARIABLE), error) < 0)
        goto out;
    result = shell_print_changes(shell, head_env(), env, error);
out:
    map_stack_release(&stack);
    env_destroy(env);
    return result;
}

static int set_ttl(void *arg, const char *value, struct error *error)
{
    int64_t seconds = text_duration(value);
    if (seconds <= 0)
        return error_set(error, "--ttl is a time such as 90s, 15m, 2h or 7d, not '%s'", value);
    ((struct publication *)arg)->ttl_seconds = (uint32_t)seconds;
    return 0;
}

static int set_name(void *arg, const char *value, struct error *error)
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
        {"--name", NULL, "NAME", "what to call it in other commands", .take = set_name,
         .arg = &publication},
        {"--ttl", NULL, "TIME", "end it after this long: 90s, 15m, 2h, 7d", .take = set_ttl,
         .arg = &publication},
        {"--transport", NULL, "auto|tcp|pmix", "how the map travels between nodes",
         .value = &transport},
        RECORD_OPTION(&publication.record),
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
    shell_print_false_on_failure();
    char **rest = options_read(&command, args, map);
    int result = -1;
    if (*rest) {
        const char *hint = options_file_hint(*rest);
        error_set(&error, "'%s' is no rule, and publish runs no command%s", *rest,
                  *hint ? hint : "; see rankenv publish --help");
        goto out;
    }
    const struct shell *shell = shell_named(shell_name, &error);
    if (!shell)
        goto out;
    if (settings_transport(transport, &publication.transport, &error) < 0)
        goto out;
    result = publish_for_shell(map, &publication, shell, &error);
out:
    map_destroy(map);
    return result < 0 ? log_error("%s", error.text) : 0;
}
