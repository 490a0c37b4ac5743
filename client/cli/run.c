#include "client/cli/run.h"

#include <string.h>

#include "client/cli/child.h"
#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/queueing.h"
#include "client/cli/slips.h"
#include "client/cli/verbs.h"
#include "client/cli/verdict.h"
#include "client/cli/watch.h"
#include "client/common/settings.h"
#include "client/launchers/hooks.h"
#include "client/launchers/wrap.h"
#include "proto/base/exec.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

struct running {
    const struct run *run;
    char path[PATH_MAX];
    struct env *env;
    struct map_handle map;
    struct child child;
    struct watch watch;
};

static int become_command(void *arg)
{
    const struct running *running = arg;
    struct error error;
    int status = wrap_exec(running->path, running->run->argv, running->env, &error);
    complain("%s", error.text);
    return status;
}

static int supervise(struct running *running, struct error *error)
{
    uv_loop_t *loop = must(uv_default_loop());
    if (child_start(&running->child, loop, become_command, running) < 0)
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
    int status = child_status(&running->child);
    const Wire__Status *last = maps_withdraw(&running->map, arena, &error);
    if (status != 0)
        return running->watch.failures ? EXIT_OWN_FAILURE : status;
    if (!last) {
        complain("warning: can't tell whether every rank took the map: %s", error.text);
        return running->watch.failures ? EXIT_OWN_FAILURE : 0;
    }
    if (verdict_check(last, run->argv[0], &error) < 0) {
        complain("%s%s", run->allow_missing ? "warning: " : "", error.text);
        return run->allow_missing ? 0 : EXIT_OWN_FAILURE;
    }
    if (last->summary->version == 1)
        verdict_warn_of_scopes(run->map, &last->matched_scopes);
    return 0;
}

static int publish_and_run(struct running *running, struct arena *arena)
{
    struct error error;
    const struct run *run = running->run;
    struct publication publication = {.held = true, .transport = run->transport};
    const Wire__Summary *summary =
        maps_publish(&running->map.daemon, run->map, &publication, running->env, arena, &error);
    if (!summary)
        return complain("%s", error.text);
    text_copy(running->map.ticket, sizeof running->map.ticket, summary->ticket);
    if (hooks_turn_on(running->env, summary->ticket, &error) < 0 || supervise(running, &error) < 0)
        return complain("%s", error.text);
    return judge(running, arena);
}

int run_command(const struct run *run)
{
    struct error error;
    struct arena arena = {0};
    struct running running = {.run = run, .map.daemon.fd = -1};
    const struct env *env = run->env ? run->env : head_env();
    if (queueing_check(run->argv, env, &error) < 0)
        return complain("%s", error.text);
    int status = exec_find(run->argv[0], env_get(env, "PATH"), running.path, &error);
    if (status != 0) {
        complain("%s%s", error.text,
                 verbs_include(run->argv[0]) ? "; a verb comes before the rules"
                                             : slips_file_hint(run->argv[0]));
        return status;
    }
    running.env = must(env_copy(env));
    status = publish_and_run(&running, &arena);
    daemon_close(&running.map.daemon);
    env_destroy(running.env);
    arena_release(&arena);
    child_release(&running.child);
    child_share_fate(&running.child);
    return status;
}

int verb_run(char **args)
{
    struct error error;
    const char *transport = NULL;
    struct map *map = must(map_create());
    struct run run = {.map = map};
    const struct option_spec options[] = {
        {"--transport", NULL, "auto|tcp|pmix", "how the map travels between nodes",
         .value = &transport},
        {"--allow-missing", NULL, NULL, "only warn if some ranks didn't take the map",
         .flag = &run.allow_missing},
        {0},
    };
    const struct command_spec command = {
        "run", "[OPTIONS] RULES [--] COMMAND...",
        "Runs COMMAND, which is a launcher or a script that calls some, and gives the map\n"
        "to every rank that they start. COMMAND itself doesn't get it.",
        options};
    run.argv = options_read(&command, args, map);
    int status;
    if (!run.argv[0]) {
        status = complain("no command follows the rules; see rankenv --help");
    } else if (settings_transport(transport, &run.transport, &error) < 0) {
        status = complain("%s", error.text);
    } else {
        status = run_command(&run);
    }
    map_destroy(map);
    return status;
}
