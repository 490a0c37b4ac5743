#include "client/launchers/start.h"

#include <string.h>

#include "client/launchers/hooks.h"
#include "client/launchers/wrap.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

void start_explain(const struct injection *injection, const struct error *reason,
                   struct error *line)
{
    char host[HOST_SIZE];
    char who[2 * HOST_SIZE];
    local_host(host);
    inject_describe_rank(host, injection->facts.launcher ? injection->facts.rank : FACT_UNKNOWN,
                         who, sizeof who);
    error_set(line, "%s: %s", who, reason->text);
}

int start_refuse(const struct launcher *launcher, struct injection *injection,
                 const struct env *env, const struct error *reason)
{
    struct error line = *reason;
    if (launcher)
        start_explain(injection, reason, &line);
    bool shown = inject_refuse(injection, reason);
    if (!shown)
        log_error("%s", line.text);
    /* The end of the launch overtakes the output that the launcher hasn't passed on yet. */
    if (launcher && !shown)
        io_sleep_ms(START_LAST_WORDS_MS);
    if (launcher && launcher->abort)
        launcher->abort(env);
    return EXIT_OWN_FAILURE;
}

void start_list_changes(const struct env *given, const struct env *wanted, struct buffer *out)
{
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(given, wanted, &cursor, &change);)
        buffer_format(out, "%s%s%s%c", change.name, change.value ? "=" : "",
                      change.value ? change.value : "", '\0');
}

static int find_program(const struct start *start, const struct env *env, char path[PATH_MAX],
                        struct error *error)
{
    const char *name = start->path ? start->path : start->argv[0];
    struct error elsewhere;
    const char *first = start->launcher && start->launcher->search_first
                            ? start->launcher->search_first(env)
                            : NULL;
    if (first && exec_find(name, first, path, &elsewhere) == 0)
        return 0;
    int status = exec_find(name, env_get(env, "PATH"), path, error);
    if (status == EXIT_NOT_FOUND && start->launcher && start->launcher->searches_cwd &&
        exec_find(name, ".", path, &elsewhere) == 0)
        return 0;
    return status;
}

int start_rank(const struct start *start, struct injection *injection, struct env *env)
{
    struct error error;
    struct error missing;
    char path[PATH_MAX];
    /* Rules apply to what the rank would have had without us. */
    if (start->ticket)
        hooks_disarm(env);
    struct env *after = inject_apply(injection, start->ticket, start->own, env, &error);
    if (!after || (start->ticket && hooks_arm_rank(after, start->ticket, &error) < 0))
        return start_refuse(start->launcher, injection, env, &error);

    int status = find_program(start, after, path, &missing);
    if (exec_check_size(start->argv, check_oom(env_array(after)), &error) < 0 ||
        inject_confirm(injection, &error) < 0)
        return start_refuse(start->launcher, injection, env, &error);

    if (status == 0)
        status = wrap_exec(path, start->argv, after, &missing);
    if (start->launcher)
        start_explain(injection, &missing, &missing);
    log_error("%s", missing.text);
    return status;
}
