/* A launch through a backend is an ordinary `rankenv run` of the command that the backend wrote, so
 * the map reaches the ranks by that launcher's hook. */
#include "client/cli/launch/via.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/launch/native.h"
#include "client/cli/launch/slurm_job.h"
#include "client/cli/run.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    LAUNCHER_CLEAN_UP_S = 10 /* after the ranks' grace, before the launcher itself is killed */
};

extern const struct backend backend_srun, backend_open_mpi, backend_hydra, backend_jsrun;

static const struct backend *const backends[] = {&backend_srun, &backend_open_mpi, &backend_hydra,
                                                 &backend_jsrun};

struct via_choice {
    const char *name;
    const char *reason; /* for --verbose */
};

const struct backend *via_backend_of(const struct launcher *launcher)
{
    for (size_t i = 0; launcher && i < COUNT_OF(backends); i++)
        if (launcher_goes_by(launcher, backends[i]->name))
            return backends[i];
    return NULL;
}

static bool find_launcher(const struct backend *backend, char path[PATH_MAX])
{
    struct error unused;
    if (backend->find)
        return backend->find(path);
    return exec_find(backend->program, getenv("PATH"), path, &unused) == 0;
}

static struct via_choice choose_launcher(const struct plan *plan)
{
    char path[PATH_MAX];
    if (strcmp(plan->via, "auto") != 0) {
        /* Unless --via was given, the plan points at the variable's own text. */
        bool by_variable = plan->via == getenv("RANKENV_VIA");
        return (struct via_choice){plan->via,
                                   by_variable ? "RANKENV_VIA names it" : "--via names it"};
    }
    if (!getenv("LSB_JOBID") || !find_launcher(&backend_jsrun, path))
        return (struct via_choice){NATIVE_LAUNCHER, "that is the default"};
    if (native_is_warm(plan))
        return (struct via_choice){NATIVE_LAUNCHER, "rankenv up has left daemons on these hosts"};
    return (struct via_choice){"jsrun", "this is an LSF job, and jsrun is installed"};
}

/* timeout(1) is used because no launcher's own limit counts in seconds and ends with status 124. */
static void add_time_limit(const struct plan *plan, struct argv *argv)
{
    if (!plan->time_limit_s)
        return;
    argv_add_all(argv, (char *[]){"timeout", "--foreground", NULL});
    argv_addf(argv, "--kill-after=%u", plan->grace_s + LAUNCHER_CLEAN_UP_S);
    argv_addf(argv, "%u", plan->time_limit_s);
}

static int compose_command(const struct backend *backend, const struct plan *plan,
                           struct backend_command *command, struct error *error)
{
    char path[PATH_MAX];
    bool installed = find_launcher(backend, path);
    if (!plan->dry_run) {
        if (backend->check_usable && backend->check_usable(error) < 0)
            return -1;
        if (!installed)
            return error_set(error, "its %s is not in PATH; %s", backend->program,
                             backend->install_hint);
    }
    if (plan->node_options.ports.count && !backend->ignores_ssh_ports)
        return error_set(error, "it can't be told the host file's ports; use --via native, or put "
                                "them in ~/.ssh/config");
    for (size_t i = 0; i < plan->app_count; i++)
        if (plan->apps[i].binding == PLAN_BIND_GPU)
            return error_set(error, "it can't bind ranks near their GPUs; use --via native, or "
                                    "bind them to cores and --preset gpu picks GPUs near those");

    add_time_limit(plan, &command->argv);
    if (!installed)
        return backend_compose(backend, plan, NULL, backend->program, command, error);
    /* The launcher is called by its name, so that a hook which stands first in PATH is found. */
    return backend_compose(backend, plan, path, text_basename(path), command, error);
}

static int print_command(const struct plan *plan, const struct backend_command *command)
{
    struct buffer code = {0};
    int status = 0;
    backend_command_as_shell(command, &code);
    buffer_add_text(&code, plan->no_stdin ? " </dev/null\n" : "\n");
    if (io_write_all(STDOUT_FILENO, xbuffer_text(&code), code.size) < 0)
        status = log_error("can't write the command: %s", strerror(errno));
    buffer_release(&code);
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

static int run_launcher(const struct plan *plan, const struct backend_command *command)
{
    if (plan->no_stdin && !freopen("/dev/null", "r", stdin))
        return log_error("can't open /dev/null: %s", strerror(errno));
    struct env *env = check_oom(env_copy(head_env()));
    announce_app_sizes(plan, env);
    int64_t began = io_now_ms();
    int status = run_command(&(struct run){.map = plan->map,
                                           .argv = backend_command_words(command),
                                           .env = env,
                                           .record = plan->record,
                                           .is_launcher = true});
    env_destroy(env);
    return was_killed_at_limit(plan, status, io_now_ms() - began) ? EXIT_TIME_LIMIT : status;
}

static int launch_by_backend(const struct backend *backend, const struct plan *plan)
{
    struct error error;
    struct backend_command command = {.dry_run = plan->dry_run};
    int status;
    if (compose_command(backend, plan, &command, &error) < 0)
        status = log_error("--via %s: %s", backend->name, error.text);
    else if (plan->dry_run)
        status = print_command(plan, &command);
    else
        status = run_launcher(plan, &command);
    backend_command_release(&command);
    return status;
}

static int launch_natively(const struct plan *plan)
{
    if (!plan->launcher_args[0])
        return native_launch(plan);
    if (strcmp(plan->via, "auto") != 0)
        return log_error("--via native runs no launcher to pass %s to; drop --launcher-arg",
                         plan->launcher_args[0]);
    /* In a Slurm job, a dropped word may have asked srun for resources that the ranks need. */
    if (*slurm_job_id()) {
        for (char **word = plan->launcher_args; *word; word++)
            if (!text_after(*word, "--mpi="))
                return log_error(
                    "launch starts the ranks itself; to pass %s to srun, add --via srun", *word);
    }
    log_error("--launcher-arg is left out, since --via auto came to native");
    return native_launch(plan);
}

static int refuse_launcher(const char *name, bool is_known)
{
    struct buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        buffer_format(&names, ", %s", backends[i]->name);
    int status =
        log_error("--via %s: %schoose native%s or auto", name,
                  is_known ? "launch can't write its command line; run it under rankenv, or " : "",
                  xbuffer_text(&names));
    buffer_release(&names);
    return status;
}

int via_launch(const struct plan *plan)
{
    struct via_choice choice = choose_launcher(plan);
    const struct launcher *launcher = launcher_named(choice.name);
    const struct backend *backend = via_backend_of(launcher);
    if (!backend && strcmp(choice.name, NATIVE_LAUNCHER) != 0)
        return refuse_launcher(choice.name, launcher != NULL);
    if (plan->verbose)
        log_error("via %s, because %s", choice.name, choice.reason);
    return backend ? launch_by_backend(backend, plan) : launch_natively(plan);
}
