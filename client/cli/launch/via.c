#include "client/cli/launch/via.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/backend/backend.h"
#include "client/cli/head.h"
#include "client/cli/launch/native.h"
#include "client/cli/launch/slurm_job.h"
#include "client/cli/run.h"
#include "client/launchers/launcher.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    LAUNCHER_CLEAN_UP_S = 10 /* after the ranks' grace, before the launcher itself is killed */
};

static const struct backend *const backends[] = {&backend_srun, &backend_open_mpi, &backend_hydra,
                                                 &backend_jsrun};

static bool find(const struct backend *backend, char path[PATH_MAX])
{
    struct error unused;
    return backend->find ? backend->find(path)
                         : exec_find(backend->program, getenv("PATH"), path, &unused) == 0;
}

struct choice {
    const char *via;
    const char *reason;
};

static struct choice choose(const struct plan *plan)
{
    char path[PATH_MAX];
    if (plan->via == getenv("RANKENV_VIA") && strcmp(plan->via, "auto") != 0)
        return (struct choice){plan->via, "RANKENV_VIA names it"};
    if (strcmp(plan->via, "auto") != 0)
        return (struct choice){plan->via, "--via names it"};
    if (!getenv("LSB_JOBID") || !find(&backend_jsrun, path))
        return (struct choice){NATIVE_LAUNCHER, "that is the default"};
    if (native_is_warm(plan))
        return (struct choice){NATIVE_LAUNCHER, "rankenv up has left daemons on these hosts"};
    return (struct choice){"jsrun", "this is an LSF job, and jsrun is installed"};
}

/* No launcher's own limit counts in seconds and ends with 124. */
static void add_time_limit(const struct plan *plan, struct invocation *call)
{
    if (!plan->time_limit_s)
        return;
    invocation_add_all(call, (char *[]){"timeout", "--foreground", NULL});
    invocation_add(call, "--kill-after=%u", plan->grace_s + LAUNCHER_CLEAN_UP_S);
    invocation_add(call, "%u", plan->time_limit_s);
}

static int compose(const struct backend *backend, const struct plan *plan, struct invocation *call,
                   struct error *error)
{
    char path[PATH_MAX];
    bool installed = find(backend, path);
    if (!plan->dry_run && backend->check && backend->check(error) < 0)
        return -1;
    if (!plan->dry_run && !installed)
        return error_set(error, "its %s is not in PATH; %s", backend->program, backend->remedy);

    if (plan->node_options.ports.count && backend != &backend_srun)
        return error_set(error, "it can't be told the host file's ports; use --via native, or put "
                                "them in ~/.ssh/config");

    struct placement placement;
    int status = placement_init(&placement, plan,
                                backend->writes_files && backend->writes_files(plan), error);
    if (status == 0) {
        placement.launcher = installed ? path : NULL;
        add_time_limit(plan, call);
        placement_add_head(&placement, call);
        /* By name, so that a hook which stands first in PATH is found. */
        invocation_add(call, "%s", installed ? text_basename(path) : backend->program);
        status = backend->compose(&placement, call, error);
    }
    placement_release(&placement);
    return status;
}

static int show(const struct plan *plan, struct invocation *call)
{
    struct buffer code = {0};
    invocation_as_shell(call, &code);
    buffer_add_text(&code, plan->no_stdin ? " </dev/null\n" : "\n");
    char *text = check_oom(buffer_take(&code));
    int status = io_write_all(STDOUT_FILENO, text, strlen(text)) < 0
                     ? log_error("can't write the command: %s", strerror(errno))
                     : 0;
    free(text);
    return status;
}

/* Neither srun nor jsrun tells a rank which of the programs it runs. */
static void announce_app_sizes(const struct plan *plan, struct env *env)
{
    struct buffer sizes = {0};
    for (size_t i = 0; i < plan->app_count; i++)
        buffer_format(&sizes, "%s%u", i ? "," : "", plan->apps[i].size);
    env_set_buffer(env, APP_SIZES_VARIABLE, &sizes);
}

/* timeout(1) says 137, not 124, if the launcher had to be killed. */
static bool was_killed_at_limit(const struct plan *plan, int status, int64_t elapsed_ms)
{
    return status == 128 + SIGKILL && plan->time_limit_s && elapsed_ms / 1000 >= plan->time_limit_s;
}

static int run(const struct plan *plan, struct invocation *call)
{
    if (plan->no_stdin && !freopen("/dev/null", "r", stdin))
        return log_error("can't open /dev/null: %s", strerror(errno));
    struct env *env = check_oom(env_copy(head_env()));
    announce_app_sizes(plan, env);
    int64_t began = io_now_ms();
    int status = run_command(&(struct run){
        .map = plan->map, .argv = invocation_argv(call), .env = env, .is_launcher = true});
    env_destroy(env);
    return was_killed_at_limit(plan, status, io_now_ms() - began) ? EXIT_TIME_LIMIT : status;
}

static int launch_by(const struct backend *backend, const struct plan *plan)
{
    struct error error;
    struct invocation call = {.dry_run = plan->dry_run};
    int status;
    if (compose(backend, plan, &call, &error) < 0)
        status = log_error("--via %s: %s", backend->name, error.text);
    else
        status = plan->dry_run ? show(plan, &call) : run(plan, &call);
    invocation_release(&call);
    return status;
}

static int launch_natively(const struct plan *plan)
{
    if (plan->launcher_args[0] && strcmp(plan->via, "auto") != 0)
        return log_error("--via native runs no launcher to pass %s to; drop --launcher-arg",
                         plan->launcher_args[0]);
    /* Such a word may ask srun for resources, which the ranks would then lack. */
    for (char **word = plan->launcher_args; *slurm_job_id() && *word; word++)
        if (!text_after(*word, "--mpi="))
            return log_error("launch starts the ranks itself; to pass %s to srun, add --via srun",
                             *word);
    if (plan->launcher_args[0])
        log_error("--launcher-arg is left out, since --via auto came to native");
    return native_launch(plan);
}

int via_launch(const struct plan *plan)
{
    struct choice choice = choose(plan);
    const struct backend *backend = NULL;
    const struct launcher *launcher = launcher_named(choice.via);
    for (size_t i = 0; launcher && i < COUNT_OF(backends); i++)
        if (launcher_goes_by(launcher, backends[i]->name))
            backend = backends[i];
    if (!backend && strcmp(choice.via, NATIVE_LAUNCHER) != 0)
        return log_error(
            "--via %s: %schoose native, srun, openmpi, hydra, jsrun or auto", choice.via,
            launcher ? "launch can't write its command line; run it under rankenv, or " : "");
    if (plan->verbose)
        log_error("via %s, because %s", choice.via, choice.reason);
    return backend ? launch_by(backend, plan) : launch_natively(plan);
}
