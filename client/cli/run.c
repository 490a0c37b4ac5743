#include "client/cli/run.h"

#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "client/cli/delivery_check.h"
#include "client/cli/foreground.h"
#include "client/cli/head.h"
#include "client/cli/options.h"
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

/* While `run` waits: keeps its map alive, shows each failed launch's reason, and ends that launch
 * where its launcher wouldn't. */

struct watch {
    struct map_handle *map;
    size_t failures;

    uv_poll_t poll;
    uv_timer_t retry;
    bool polling;
};

/* map->daemon holds the connection on which the map was published. */
void watch_start(struct watch *watch, uv_loop_t *loop, struct map_handle *map);
/* Alarms that come with later answers are still shown. */
void watch_stop(struct watch *watch);

enum {
    NOTICE_MS = 5000,
    RETRY_MS = 200,
};

static void noticed(void *arg, const Wire__Message *notice)
{
    struct watch *watch = arg;
    if (!MESSAGE_IS(notice, ALARM) || !notice->alarm->launch || !notice->alarm->receipt)
        return;
    const Wire__Receipt *receipt = notice->alarm->receipt;
    char who[2 * WIRE_MAX_NAME_LENGTH];
    inject_describe_rank(receipt->host, receipt->n_ranks ? (int64_t)receipt->ranks[0] : -1, who,
                         sizeof who);
    log_error("%s: %s", who, receipt->reason);
    watch->failures++;
    const Wire__Launch *launch = notice->alarm->launch;
    struct error error;
    if (launcher_cancel(launcher_named(launch->launcher), launch->id, head_plain_env(), 0, &error) <
        0)
        log_error("can't end launch %s (%s); its other ranks may wait", launch->id, error.text);
}

static void listen_again(uv_timer_t *timer);

static void closed(uv_handle_t *handle)
{
    struct watch *watch = handle->data;
    if (watch->map->daemon.kind == DAEMON_SITE && !uv_is_closing((uv_handle_t *)&watch->retry))
        uv_timer_start(&watch->retry, listen_again, 0, RETRY_MS);
}

static void readable(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = poll->data;
    struct arena arena = {0};
    struct error lost;
    /* Stopped first, because a failure closes the descriptor. */
    uv_poll_stop(poll);
    const Wire__Message *notice = daemon_receive(&watch->map->daemon, NOTICE_MS, &arena, &lost);
    if (notice) {
        noticed(watch, notice);
        uv_poll_start(poll, UV_READABLE, readable);
    } else {
        watch->polling = false;
        uv_close((uv_handle_t *)poll, closed);
    }
    arena_release(&arena);
}

static void start_polling(struct watch *watch)
{
    watch->poll.data = watch;
    watch->polling = true;
    uv_poll_init(watch->retry.loop, &watch->poll, watch->map->daemon.fd);
    uv_poll_start(&watch->poll, UV_READABLE, readable);
}

/* A site daemon that restarts keeps the map for a while, for us to take up again. */
static void listen_again(uv_timer_t *timer)
{
    struct watch *watch = timer->data;
    struct daemon *daemon = &watch->map->daemon;
    struct arena arena = {0};
    struct error error;
    Wire__Watch request = WIRE__WATCH__INIT;
    request.map = watch->map->ticket;
    request.hold = true;
    daemon->choice.await_site = false;
    bool held = daemon_ask(daemon, MESSAGE(WATCH, watch, &request), WIRE__MESSAGE__BODY_DONE, 0,
                           &arena, &error) != NULL;
    if (held || daemon->cause == WIRE__CAUSE__NO_SUCH_MAP)
        uv_timer_stop(timer);
    if (held)
        start_polling(watch);
    arena_release(&arena);
}

void watch_start(struct watch *watch, uv_loop_t *loop, struct map_handle *map)
{
    *watch = (struct watch){.map = map};
    map->daemon.choice.start = false;
    map->daemon.choice.site = map->daemon.kind == DAEMON_SITE;
    map->daemon.noticed = noticed;
    map->daemon.arg = watch;
    watch->retry.data = watch;
    uv_timer_init(loop, &watch->retry);
    start_polling(watch);
}

void watch_stop(struct watch *watch)
{
    uv_close((uv_handle_t *)&watch->retry, NULL);
    if (watch->polling)
        uv_close((uv_handle_t *)&watch->poll, NULL);
    watch->map->daemon.choice.await_site = true;
}

struct running {
    const struct run *run;
    char path[PATH_MAX];
    bool is_launcher;
    bool has_rules_for_ranks; /* that the command itself wasn't given */
    struct env *env;
    struct map_handle map;
    struct foreground child;
    struct watch watch;
};

static int become_command(void *arg)
{
    const struct running *running = arg;
    struct error error;
    int status = wrap_exec(running->path, running->run->argv, running->env, &error);
    log_error("%s", error.text);
    return status;
}

static int supervise(struct running *running, struct error *error)
{
    uv_loop_t *loop = check_oom(uv_default_loop());
    if (foreground_start(&running->child, loop, become_command, running) < 0)
        return error_set(error, "can't start %s: %m", running->path);
    head_release_descriptors();
    watch_start(&running->watch, loop, &running->map);
    uv_run(loop, UV_RUN_DEFAULT);
    watch_stop(&running->watch);
    uv_run(loop, UV_RUN_NOWAIT);
    return 0;
}

static int judge(struct running *running, struct arena *arena)
{
    struct error error;
    const struct run *run = running->run;
    int status = foreground_status(&running->child);
    const Wire__Status *last = maps_withdraw(&running->map, arena, &error);
    if (status != 0)
        return running->watch.failures ? EXIT_OWN_FAILURE : status;
    if (!last) {
        log_error("warning: can't tell whether every rank took the map: %s", error.text);
        return running->watch.failures ? EXIT_OWN_FAILURE : 0;
    }
    bool needs_ranks = running->is_launcher || running->has_rules_for_ranks;
    if (delivery_check_launches(last, &error) < 0 ||
        (needs_ranks && delivery_check_any(last, run->argv[0], running->is_launcher, &error) < 0)) {
        log_error("%s%s", run->allow_missing ? "warning: " : "", error.text);
        return run->allow_missing ? 0 : EXIT_OWN_FAILURE;
    }
    if (last->summary->version == 1)
        delivery_warn_of_scopes(run->map, &last->matched_scopes);
    return 0;
}

/* Our helper stands for the launchers that the Python package's caller starts. */
static bool is_launcher(const char *path)
{
    const struct launcher *named = launcher_named(text_basename(path));
    return wrap_is_launcher(path) || strcmp(text_basename(path), HOOKS_HELPER) == 0 ||
           (named && named->parents);
}

/* A launcher is looked for in this shell's PATH, as no rule touches it. */
static void warn_of_other_launcher(const struct running *running)
{
    struct error ignored;
    char path[PATH_MAX];
    char ours[PATH_MAX];
    char theirs[PATH_MAX];
    const char *name = running->run->argv[0];
    const struct map *map = running->run->map;
    bool script_sets_path = false;
    for (size_t i = 0; i < map_rule_count(map); i++) {
        const struct map_rule *rule = map_rule_at(map, i);
        script_sets_path |=
            rule->origin.file && !rule->origin.line && strcmp(rule->name, "PATH") == 0;
    }
    if (!script_sets_path)
        return;
    struct env *env = map_eval_common(map, running->env, NULL, &(bool){false}, &ignored);
    if (env && exec_find(name, env_get(env, "PATH"), path, &ignored) == 0 &&
        realpath(path, theirs) && realpath(running->path, ours) && strcmp(ours, theirs) != 0)
        log_error("warning: %s is %s here, but %s after the script; give the path of the one that "
                  "you mean",
                  name, running->path, path);
    env_destroy(env);
}

/* Like env(1), it looks for the command in the new PATH. Returns an exit status. */
static int give_to_command(struct running *running, int status, struct error *error)
{
    struct error not_there;
    char path[PATH_MAX];
    hooks_disarm(running->env);
    if (map_stack_apply_common(running->map.ticket, running->env, &running->has_rules_for_ranks,
                               error) < 0)
        return EXIT_OWN_FAILURE;
    if (exec_find(running->run->argv[0], env_get(running->env, "PATH"), path, &not_there) != 0)
        return status;
    text_copy(running->path, sizeof running->path, path);
    running->is_launcher = is_launcher(path);
    return 0;
}

/* `status` and `error` are those of the search for the command so far. */
static int publish_and_run(struct running *running, int status, struct error *error,
                           struct arena *arena)
{
    const struct run *run = running->run;
    struct publication publication = {.held = true, .transport = run->transport};
    const Wire__Summary *summary =
        maps_publish(&running->map.daemon, run->map, &publication, running->env, arena, error);
    if (!summary)
        return log_error("%s", error->text);
    text_copy(running->map.ticket, sizeof running->map.ticket, summary->ticket);
    if (!running->is_launcher && (status = give_to_command(running, status, error)) != 0) {
        log_error("%s", error->text);
        return status;
    }
    int notices = running->is_launcher ? -1 : launch_notice_listen(summary->ticket);
    bool ran =
        hooks_turn_on(running->env, summary->ticket, error) == 0 && supervise(running, error) == 0;
    running->is_launcher |= launch_notice_came(notices);
    if (!ran)
        return log_error("%s", error->text);
    return judge(running, arena);
}

int run_command(const struct run *run)
{
    struct error error;
    struct error unset_name;
    struct arena arena = {0};
    struct running running = {.run = run, .map.daemon.fd = -1};
    const struct env *env = run->env ? run->env : head_env();
    if (map_check_names(run->map, env, &unset_name) < 0)
        return log_error("%s", unset_name.text);
    int status = exec_find(run->argv[0], env_get(env, "PATH"), running.path, &error);
    if (status != 0)
        error_set(&error, "%s%s", error.text,
                  verbs_include(run->argv[0]) ? "; a verb comes before the rules"
                                              : hints_file_hint(run->argv[0]));
    running.is_launcher = status == 0 && (run->is_launcher || is_launcher(running.path));
    running.env = check_oom(env_copy(env));
    if (running.is_launcher)
        warn_of_other_launcher(&running);
    status = publish_and_run(&running, status, &error, &arena);
    daemon_close(&running.map.daemon);
    env_destroy(running.env);
    arena_release(&arena);
    foreground_release(&running.child);
    foreground_share_fate(&running.child);
    return status;
}

int verb_run(char **args)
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
        status = run_command(&run);
    }
    map_destroy(map);
    return status;
}
