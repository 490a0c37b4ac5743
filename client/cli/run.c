/* rankenv run: publishes a map for as long as one command runs.
 *
 * A launcher gets only the hooks, and its ranks take the map. Any other command also gets the rules
 * that are the same for all ranks. The map is held by our connection to the daemon, so it ends even
 * if we are killed. On that connection the daemon tells us of ranks that couldn't take the map. We
 * print the reason, and cancel the launch if its launcher wouldn't. */
#include "client/cli/run.h"

#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "client/cli/delivery_check.h"
#include "client/cli/foreground.h"
#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/record/recorder.h"
#include "client/cli/verbs.h"
#include "client/inject/map_stack.h"
#include "client/inject/publish.h"
#include "client/launchers/hooks.h"
#include "client/launchers/launcher.h"
#include "client/launchers/wrap.h"
#include "client/rpc/launch_notice.h"
#include "client/rpc/maps.h"
#include "client/rpc/settings.h"
#include "proto/map/eval.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    NOTICE_TIMEOUT_MS = 5000, /* for the rest of a notice that has begun to arrive */
    RECONNECT_INTERVAL_MS = 200,
};

/* Listens on the connection that holds the map, while the command runs. */
struct map_watch {
    struct map_handle *map;
    size_t failures; /* the number of alarms so far */
    uv_poll_t poll;
    bool polling;
    uv_timer_t reconnect;
};

struct run_state {
    const struct run *run;
    char path[PATH_MAX]; /* of the command */
    bool is_launcher;
    bool has_rules_for_ranks; /* some rules were left out of the command's own environment */
    struct env *env;
    struct map_handle map;
    struct recorder recorder;
    struct foreground child;
    struct map_watch watch;
    struct arena arena;
};

/* An alarm says that a rank couldn't take the map. Other notices are ignored. */
static void on_notice(void *arg, const Wire__Message *notice)
{
    struct map_watch *watch = arg;
    if (!MESSAGE_IS(notice, ALARM))
        return;
    const Wire__Launch *launch = notice->alarm->launch;
    const Wire__Receipt *receipt = notice->alarm->receipt;
    if (!launch || !receipt)
        return;

    char who[2 * WIRE_MAX_NAME_LENGTH];
    int64_t rank = receipt->n_ranks ? (int64_t)receipt->ranks[0] : -1;
    inject_describe_rank(receipt->host, rank, who, sizeof who);
    log_error("%s: %s", who, receipt->reason);
    watch->failures++;

    struct error error;
    const struct launcher *launcher = launcher_named(launch->launcher);
    if (launcher_cancel(launcher, launch->id, "", head_plain_env(), 0, &error) < 0)
        log_error("can't end launch %s (%s); its other ranks may wait", launch->id, error.text);
}

static void on_reconnect_timer(uv_timer_t *timer);

/* A site daemon that restarts keeps the map for a while, so that we can hold it again. */
static void on_disconnected(uv_handle_t *handle)
{
    struct map_watch *watch = handle->data;
    if (watch->map->daemon.kind == DAEMON_SITE && !uv_is_closing((uv_handle_t *)&watch->reconnect))
        uv_timer_start(&watch->reconnect, on_reconnect_timer, 0, RECONNECT_INTERVAL_MS);
}

static void on_daemon_readable(uv_poll_t *poll, int status, int events)
{
    struct map_watch *watch = poll->data;
    struct arena arena = {0};
    struct error ignored;
    /* Polling stops first, because a failure to receive closes the descriptor. */
    uv_poll_stop(poll);
    const Wire__Message *notice =
        daemon_receive(&watch->map->daemon, NOTICE_TIMEOUT_MS, &arena, &ignored);
    if (notice) {
        on_notice(watch, notice);
        uv_poll_start(poll, UV_READABLE, on_daemon_readable);
    } else {
        watch->polling = false;
        uv_close((uv_handle_t *)poll, on_disconnected);
    }
    arena_release(&arena);
}

static void start_polling(struct map_watch *watch)
{
    watch->poll.data = watch;
    watch->polling = true;
    uv_poll_init(watch->reconnect.loop, &watch->poll, watch->map->daemon.fd);
    uv_poll_start(&watch->poll, UV_READABLE, on_daemon_readable);
}

static void on_reconnect_timer(uv_timer_t *timer)
{
    struct map_watch *watch = timer->data;
    struct daemon *daemon = &watch->map->daemon;
    struct arena arena = {0};
    struct error ignored;
    Wire__Watch request = WIRE__WATCH__INIT;
    request.map = watch->map->ticket;
    request.hold = true;
    /* Waiting for the daemon here would keep the loop from relaying signals. */
    daemon->choice.await_site = false;
    bool held = daemon_ask(daemon, MESSAGE(WATCH, watch, &request), WIRE__MESSAGE__BODY_DONE, 0,
                           &arena, &ignored) != NULL;
    if (held || daemon->cause == WIRE__CAUSE__NO_SUCH_MAP)
        uv_timer_stop(timer);
    if (held)
        start_polling(watch);
    arena_release(&arena);
}

/* map->daemon has the connection on which the map was published. */
static void map_watch_start(struct map_watch *watch, uv_loop_t *loop, struct map_handle *map)
{
    *watch = (struct map_watch){.map = map};
    /* No other daemon would know the map, so none is started or tried. */
    map->daemon.choice.start = false;
    map->daemon.choice.site = map->daemon.kind == DAEMON_SITE;
    map->daemon.on_notice = on_notice;
    map->daemon.arg = watch;
    watch->reconnect.data = watch;
    uv_timer_init(loop, &watch->reconnect);
    start_polling(watch);
}

/* Alarms that arrive during later requests are still printed and counted. */
static void map_watch_stop(struct map_watch *watch)
{
    uv_close((uv_handle_t *)&watch->reconnect, NULL);
    if (watch->polling)
        uv_close((uv_handle_t *)&watch->poll, NULL);
    watch->map->daemon.choice.await_site = true;
}

/* Runs in the child, and returns only if the exec fails. */
static int exec_command(void *arg)
{
    const struct run_state *state = arg;
    struct error error;
    int status = wrap_exec(state->path, state->run->argv, state->env, &error);
    log_error("%s", error.text);
    return status;
}

/* Returns 0 once the command has ended, or -1 if it couldn't be started. */
static int supervise_command(struct run_state *state, struct error *error)
{
    if (hooks_turn_on(state->env, state->map.ticket, error) < 0)
        return -1;
    uv_loop_t *loop = check_oom(uv_default_loop());
    if (foreground_start(&state->child, loop, exec_command, state) < 0)
        return error_set(error, "can't start %s: %m", state->path);
    head_release_descriptors();
    map_watch_start(&state->watch, loop, &state->map);
    uv_run(loop, UV_RUN_DEFAULT);
    map_watch_stop(&state->watch);
    /* One more turn finishes closing the handles. */
    uv_run(loop, UV_RUN_NOWAIT);
    return 0;
}

static int check_receipts(const struct run_state *state, const Wire__Status *last,
                          struct error *error)
{
    if (delivery_check_launches(last, error) < 0)
        return -1;
    /* A plain command that got all the rules itself need not start any ranks. */
    if (!state->is_launcher && !state->has_rules_for_ranks)
        return 0;
    return delivery_check_any_rank(last, state->run->argv[0], state->is_launcher, error);
}

/* Returns our exit status, which is the command's unless the map failed to reach some rank. */
static int withdraw_and_check(struct run_state *state)
{
    struct error error;
    const struct run *run = state->run;
    int status = foreground_status(&state->child);
    const Wire__Status *last = maps_withdraw(&state->map, &state->arena, &error);
    if (last)
        recorder_wait(&state->recorder);
    if (status != 0)
        return state->watch.failures ? EXIT_OWN_FAILURE : status;
    if (!last) {
        log_error("warning: can't tell whether every rank took the map: %s", error.text);
        return state->watch.failures ? EXIT_OWN_FAILURE : 0;
    }
    if (check_receipts(state, last, &error) < 0) {
        if (!run->allow_missing)
            return log_error("%s", error.text);
        log_error("warning: %s", error.text);
        return 0;
    }
    if (run->record && !last->took)
        log_error("warning: %s started no rank, so the record is empty; for a single process use "
                  "rankenv launch -n 1",
                  run->argv[0]);
    /* After an update, the scope numbers in the status are no longer those of run->map. */
    if (last->summary->version == 1)
        delivery_check_scopes(run->map, &last->matched_scopes);
    return 0;
}

static bool is_launcher(const char *path)
{
    const char *name = text_basename(path);
    if (wrap_is_launcher(path))
        return true;
    /* The Python package runs our helper as the command, in place of its caller's launchers. */
    if (strcmp(name, HOOKS_HELPER) == 0)
        return true;
    const struct launcher *launcher = launcher_named(name);
    return launcher && launcher->parents;
}

/* A rule that has a file but no line came from a --source script. */
static bool script_sets_path(const struct map *map)
{
    for (size_t i = 0; i < map_rule_count(map); i++) {
        const struct map_rule *rule = map_rule_at(map, i);
        if (rule->origin.file && !rule->origin.line && strcmp(rule->name, "PATH") == 0)
            return true;
    }
    return false;
}

/* Returns false if either path can't be resolved. */
static bool paths_differ(const char *left, const char *right)
{
    char real_left[PATH_MAX];
    char real_right[PATH_MAX];
    if (!realpath(left, real_left) || !realpath(right, real_right))
        return false;
    return strcmp(real_left, real_right) != 0;
}

/* No rule applies to a launcher, so it is found in this shell's PATH. Someone whose script loads
 * another MPI may expect that MPI's launcher. */
static void warn_of_other_launcher(const struct run_state *state)
{
    struct error ignored;
    char path[PATH_MAX];
    bool left_out = false;
    const char *name = state->run->argv[0];
    if (!script_sets_path(state->run->map))
        return;
    struct env *env = map_eval_common(state->run->map, state->env, NULL, &left_out, &ignored);
    if (!env)
        return;
    bool found = exec_find(name, env_get(env, "PATH"), path, &ignored) == 0;
    if (found && paths_differ(path, state->path))
        log_error("warning: %s is %s here, but %s after the script; give the path of the one that "
                  "you mean",
                  name, state->path, path);
    env_destroy(env);
}

/* Looks for the command in the PATH that we were given. Returns 0 or an exit status. */
static int find_command(struct run_state *state, struct error *error)
{
    const struct run *run = state->run;
    int status = exec_find(run->argv[0], env_get(state->env, "PATH"), state->path, error);
    if (status == 0) {
        state->is_launcher = run->is_launcher || is_launcher(state->path);
        return 0;
    }
    const char *hint =
        run->is_verb ? "; a verb comes before the rules" : options_file_hint(run->argv[0]);
    error_set(error, "%s%s", error->text, hint);
    return status;
}

/* Looks again once the rules are applied, since env(1) too searches the new PATH. Returns whether
 * the command is there. If it isn't, the result of find_command stands. */
static bool find_command_in_new_path(struct run_state *state)
{
    struct error ignored;
    char path[PATH_MAX];
    if (exec_find(state->run->argv[0], env_get(state->env, "PATH"), path, &ignored) != 0)
        return false;
    text_copy(state->path, sizeof state->path, path);
    state->is_launcher = is_launcher(path);
    return true;
}

static int publish_held_map(struct run_state *state, struct error *error)
{
    struct publication publication = {.held = true, .transport = state->run->transport};
    const Wire__Summary *summary = maps_publish(&state->map.daemon, state->run->map, &publication,
                                                state->env, &state->arena, error);
    if (!summary)
        return -1;
    text_copy(state->map.ticket, sizeof state->map.ticket, summary->ticket);
    return 0;
}

/* Returns the exit status. */
static int publish_and_run(struct run_state *state)
{
    struct error error;
    struct error not_found;
    int find_status = find_command(state, &not_found);
    if (state->is_launcher)
        warn_of_other_launcher(state);
    if (publish_held_map(state, &error) < 0)
        return log_error("%s", error.text);

    if (!state->is_launcher) {
        hooks_disarm(state->env);
        if (map_stack_apply_common(state->map.ticket, state->env, &state->has_rules_for_ranks,
                                   &error) < 0)
            return log_error("%s", error.text);
        if (find_command_in_new_path(state))
            find_status = 0;
    }
    if (find_status != 0) {
        log_error("%s", not_found.text);
        return find_status;
    }

    if (state->run->record && recorder_start(&state->recorder, state->run->record,
                                             state->map.ticket, RECORDER_FOR_COMMAND, &error) < 0)
        return log_error("%s", error.text);

    /* A command that turns out to call a launcher must start ranks, as the launcher itself must. */
    int listener = state->is_launcher ? -1 : launch_notice_listen(state->map.ticket);
    int result = supervise_command(state, &error);
    if (launch_notice_came(listener))
        state->is_launcher = true;
    if (result < 0)
        return log_error("%s", error.text);
    return withdraw_and_check(state);
}

int run_command(const struct run *run)
{
    struct error error;
    const struct env *env = run->env ? run->env : head_env();
    if (map_check_names(run->map, env, &error) < 0)
        return log_error("%s", error.text);

    struct run_state state = {.run = run, .env = check_oom(env_copy(env)), .map.daemon.fd = -1};
    int status = publish_and_run(&state);
    daemon_close(&state.map.daemon);
    env_destroy(state.env);
    arena_release(&state.arena);
    foreground_release(&state.child);
    foreground_reraise_interrupt(&state.child);
    return status;
}

int verb_run(char **args, bool (*is_verb)(const char *word))
{
    struct error error;
    const char *transport = NULL;
    struct map *map = check_oom(map_create());
    struct run run = {.map = map};
    const struct option_spec options[] = {
        {"--transport", NULL, "auto|tcp|pmix", "how the map travels between nodes",
         .value = &transport},
        {"--allow-missing", NULL, NULL, "only warn if some ranks didn't take the map",
         .flag = &run.allow_missing},
        RECORD_OPTION(&run.record),
        {0},
    };
    const struct command_spec command = {
        .verb = "run",
        .usage = "[OPTIONS] RULES [--] COMMAND...",
        .about =
            "Runs COMMAND, and gives the map to every rank that is started under it. Unless it\n"
            "is a launcher, COMMAND itself gets the rules that are the same for all ranks.",
        .options = options,
    };
    run.argv = options_read(&command, args, map);
    int status;
    if (!run.argv[0]) {
        status = log_error("no command follows the rules; see rankenv --help");
    } else if (settings_transport(transport, &run.transport, &error) < 0) {
        status = log_error("%s", error.text);
    } else {
        run.is_verb = is_verb(run.argv[0]);
        status = run_command(&run);
    }
    map_destroy(map);
    return status;
}
