/* The receipt is sent before the program is looked for. A missing program is the user's own
 * failure and not the map's, so the rank ends with the status that a shell would give. */
#include "client/launchers/start.h"

#include "client/launchers/hooks.h"
#include "client/launchers/wrap.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

void start_name_rank(const struct injection *injection, struct error *error)
{
    char host[HOST_SIZE];
    char who[2 * HOST_SIZE];
    int32_t rank = injection->facts.launcher ? injection->facts.rank : FACT_UNKNOWN;
    local_host(host);
    inject_describe_rank(host, rank, who, sizeof who);
    error_prefix(error, "%s: ", who);
}

bool start_report_failure(struct injection *injection, struct error *error)
{
    bool shown = inject_refuse(injection, error);
    start_name_rank(injection, error);
    return shown;
}

int start_refuse(const struct launcher *launcher, struct injection *injection,
                 const struct env *env, struct error *error)
{
    if (!launcher) {
        if (!inject_refuse(injection, error))
            log_error("%s", error->text);
        return EXIT_OWN_FAILURE;
    }
    if (!start_report_failure(injection, error)) {
        log_error("%s", error->text);
        /* A launcher that ends its launch drops the output that it hasn't passed on yet. */
        io_sleep_ms(LAUNCHER_MESSAGE_GRACE_MS);
    }
    if (launcher->abort)
        launcher->abort(env);
    return EXIT_OWN_FAILURE;
}

/* Looks where the launcher would have, but by the rank's new PATH. Returns as exec_find. */
static int find_program(const void *arg, const struct env *env, char path[PATH_MAX],
                        struct error *error)
{
    const struct start *start = arg;
    const struct launcher *launcher = start->launcher;
    const char *name = start->path ? start->path : start->argv[0];
    struct error ignored;

    if (launcher && launcher->search_first) {
        const char *folders = launcher->search_first(env);
        if (folders && exec_find(name, folders, path, &ignored) == 0)
            return 0;
    }
    int status = exec_find(name, env_get(env, "PATH"), path, error);
    if (status != EXIT_NOT_FOUND || !launcher || !launcher->searches_cwd)
        return status;
    return exec_find(name, ".", path, &ignored) == 0 ? 0 : EXIT_NOT_FOUND;
}

static struct inject_request make_request(const struct start *start)
{
    return (struct inject_request){.ticket = start->ticket,
                                   .own = start->own,
                                   .argv = start->argv,
                                   .starts_elsewhere = start->starts_elsewhere,
                                   .limits = start->limits,
                                   .find_program =
                                       start->launcher || start->path ? find_program : NULL,
                                   .finder = start,
                                   .arm = hooks_arm_rank};
}

struct env *start_prepare_exec(const struct start *start, struct injection *injection,
                               const struct env *env, struct error *error)
{
    struct inject_request request = make_request(start);
    return inject_map(injection, &request, env, error);
}

int start_rank(const struct start *start, struct injection *injection, struct env *env)
{
    struct error error;
    char path[PATH_MAX];

    if (start->ticket)
        hooks_disarm(env);
    struct env *wanted = start_prepare_exec(start, injection, env, &error);
    if (!wanted)
        return start_refuse(start->launcher, injection, env, &error);

    int status = find_program(start, wanted, path, &error);
    if (status == 0)
        status = wrap_exec(path, start->argv, wanted, &error);
    if (start->launcher)
        start_name_rank(injection, &error);
    log_error("%s", error.text);
    return status;
}

int start_write_changes(const struct env *given, const struct env *wanted, struct buffer *out,
                        struct error *error)
{
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(given, wanted, &cursor, &change);) {
        buffer_add_text(out, change.name);
        if (change.value) {
            buffer_add_char(out, '=');
            buffer_add_text(out, change.value);
        }
        buffer_add_char(out, '\0');
    }
    return out->failed || env_failed(wanted) ? error_no_memory(error) : 0;
}

static int deliver_changes(void *arg, struct env *wanted, struct error *error)
{
    struct change_list *changes = arg;
    return changes->write(changes->given, wanted, &changes->text, error);
}

int start_list_changes(const struct start *start, struct injection *injection,
                       const struct env *env, struct change_list *changes, struct error *error)
{
    struct inject_request request = make_request(start);
    request.deliver = deliver_changes;
    request.arg = changes;
    return inject_map(injection, &request, env, error) ? 0 : -1;
}

int start_in_process(const char *ticket, struct injection *injection, const struct env *env,
                     int (*deliver)(void *arg, struct env *wanted, struct error *error), void *arg,
                     struct error *error)
{
    struct inject_request request = {
        .ticket = ticket, .in_process = true, .deliver = deliver, .arg = arg};
    return inject_map(injection, &request, env, error) ? 0 : -1;
}
