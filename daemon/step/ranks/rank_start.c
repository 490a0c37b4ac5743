#include "daemon/step/ranks/rank_start.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/overlay/heartbeat.h"
#include "daemon/step/pmi/pmi1_server.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/ranks/binding.h"
#include "daemon/step/ranks/gpus.h"
#include "daemon/step/ranks/rank_env.h"
#include "daemon/step/shim.h"
#include "daemon/step/spawn.h"
#include "daemon/step/stdio/output_relay.h"
#include "daemon/step/stdio/rank_stdio.h"
#include "daemon/step/terminal.h"
#include "proto/step/output_pattern.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"

static int out_of_descriptors(struct error *error)
{
    return error_set(error, "can't make a pipe (%s); raise ulimit -Hn", strerror(errno));
}

/* These return the rank's end, or -1. */

static int open_input(struct rank *rank, struct error *error)
{
    int ends[2];
    if (rank->number != 0 || !rank->job->spec->has_input)
        return STDIN_FILENO;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return out_of_descriptors(error);
    rank->job->input = input_create(rank, ends[1], false);
    return ends[0];
}

static int open_output(struct rank *rank, bool is_error, struct error *error)
{
    const struct job *job = rank->job;
    const Step__App *app = job->spec->apps[rank->app];
    const char *pattern = is_error ? app->error_pattern : app->output_pattern;
    int file = *pattern ? output_pattern_open(pattern, rank->number, job->host, error) : -1;
    int ends[2];
    if (*pattern && file < 0)
        return -1;
    /* A node has only some thousand terminals, and a rank can do without. */
    bool on_terminal =
        !is_error && app->has_terminal && terminal_open(ends, false, job->spec->size) == 0;
    if (!on_terminal && file >= 0)
        return file;
    if (!on_terminal && pipe2(ends, O_CLOEXEC) < 0)
        return out_of_descriptors(error);
    relay_add_pipe(job->relay, ends[0], rank->number, is_error, file);
    return ends[1];
}

static int open_terminal(struct rank *rank, int *fds, struct error *error)
{
    struct job *job = rank->job;
    int ends[2];
    if (terminal_open(ends, true, job->spec->size) < 0)
        return error_set(error, "can't open a terminal for it: %s", strerror(errno));
    relay_add_pipe(job->relay, ends[0], rank->number, false, -1);
    fds[STDIN_FILENO] = ends[1];
    fds[STDOUT_FILENO] = fcntl(ends[1], F_DUPFD_CLOEXEC, SPAWN_PMI_FD + 1);
    fds[STDERR_FILENO] = fcntl(ends[1], F_DUPFD_CLOEXEC, SPAWN_PMI_FD + 1);
    int keys = fcntl(ends[0], F_DUPFD_CLOEXEC, SPAWN_PMI_FD + 1);
    if (keys < 0)
        return out_of_descriptors(error);
    job->input = input_create(rank, keys, true);
    return 0;
}

static int open_pmi(struct rank *rank, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return out_of_descriptors(error);
    pmi1_server_add(rank->job->pmi1, rank, ends[0]);
    return ends[1];
}

static int open_descriptors(struct rank *rank, struct spawn *spawn, struct error *error)
{
    int *fds = spawn->fds;
    if (spawn->takes_terminal) {
        if (open_terminal(rank, fds, error) < 0)
            return -1;
    } else if ((fds[STDIN_FILENO] = open_input(rank, error)) < 0 ||
               (fds[STDOUT_FILENO] = open_output(rank, false, error)) < 0 ||
               (fds[STDERR_FILENO] = open_output(rank, true, error)) < 0) {
        return -1;
    }
    fds[SPAWN_PMI_FD] = open_pmi(rank, error);
    return fds[SPAWN_PMI_FD] < 0 ? -1 : 0;
}

static int run(struct rank *rank, const char *path, char **argv, struct env *env,
               struct error *error)
{
    const Step__Job *spec = rank->job->spec;
    struct spawn spawn = {
        .path = path,
        .argv = argv,
        .limits = spec->limits,
        .limit_count = spec->n_limits,
        .takes_terminal = spec->is_interactive && rank->number == 0,
    };
    /* After the maps, which mustn't see it before it has its value. */
    if (*spec->slurm_job && env_get(env, "SLURM_PROCID"))
        env_set(env, SPAWN_PID_VARIABLE, SPAWN_PID_SPACE);
    cpu_set_t *mask = rank->cpus ? topology_to_mask(rank->cpus, &spawn.cpus_size) : NULL;
    spawn.cpus = mask;
    struct arena arena = {0};
    int status = shim_prepare(&spawn, spec->shim, env, &arena, error) < 0 ||
                         open_descriptors(rank, &spawn, error) < 0
                     ? EXIT_OWN_FAILURE
                     : spawn_run(&spawn, &rank->pid, error);
    for (int i = 0; i <= SPAWN_PMI_FD; i++)
        if (spawn.fds[i] > 0)
            close(spawn.fds[i]);
    arena_release(&arena);
    CPU_FREE(mask);
    return status;
}

static int start_rank(struct rank *rank, char **argv, struct error *error)
{
    char path[PATH_MAX];
    struct env *env = environment_for_rank(rank->job->environment, rank, error);
    if (!env)
        return EXIT_OWN_FAILURE;
    int status = exec_find(argv[0], env_get(env, "PATH"), path, error);
    return status ? status : run(rank, path, argv, env, error);
}

/* Starts the ranks from *next on that belong to one app. */
static int start_app(struct job *job, uint32_t *next, struct error *error)
{
    uint32_t number = job->ranks[*next].app;
    const Step__App *app = job->spec->apps[number];
    if (chdir(app->folder) < 0) {
        error_set(error, "can't enter %s (%s); choose a folder with --chdir", app->folder,
                  strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    char **argv = environment_split_words(app->argv, &job->arena);
    for (; *next < job->rank_count && job->ranks[*next].app == number; ++*next) {
        int status = start_rank(&job->ranks[*next], argv, error);
        if (status)
            return status;
        job->running++;
        heartbeat_if_due(job->tree);
    }
    return 0;
}

static int describe(const struct rank *rank, Step__Resources *resources, struct error *error)
{
    struct job *job = rank->job;
    const struct env *env = environment_for_rank(job->environment, rank, error);
    if (!env)
        return -1;
    const char *gpus = gpus_visible(env);
    resources->cpus = topology_describe(rank->cpus, &job->arena);
    resources->gpus = check_oom(arena_strdup(&job->arena, gpus ? gpus : "any"));
    return 0;
}

static void report_placed(struct job *job)
{
    struct error error;
    Step__Placed placed = STEP__PLACED__INIT;
    placed.ranks = check_oom(arena_alloc(&job->arena, job->rank_count * sizeof(Step__Resources *)));
    for (const struct rank *rank = job->ranks; rank < job->ranks + job->rank_count; rank++) {
        Step__Resources *resources = check_oom(arena_alloc(&job->arena, sizeof *resources));
        step__resources__init(resources);
        resources->rank = rank->number;
        placed.ranks[placed.n_ranks++] = resources;
        if (job->spec->describes && describe(rank, resources, &error) < 0) {
            blame_failure(job, EXIT_OWN_FAILURE, "rank %u on %s: %s", rank->number, job->host,
                          error.text);
            return;
        }
    }
    tree_send_up(job->tree, STEP_MESSAGE(PLACED, placed, &placed));
}

void start_prepare(struct job *job)
{
    struct error error;
    if (environment_prepare(job->environment, &error) < 0 || binding_assign(job, &error) < 0 ||
        gpus_assign(job, environment_shared(job->environment), &error) < 0 ||
        pmix_host_begin_job(job, &error) < 0)
        blame_failure(job, EXIT_OWN_FAILURE, "%s: %s", job->host, error.text);
    else if (job->spec->holds)
        report_placed(job);
}

void start_ranks(struct job *job)
{
    struct error error;
    uint32_t next = 0;
    int status = 0;
    mode_t own_mask = umask(job->spec->umask);
    while (!status && next < job->rank_count)
        status = start_app(job, &next, &error);
    umask(own_mask);
    /* A step that stays must not keep a file system busy. */
    if (chdir("/") < 0)
        job->spent = true;
    if (status)
        blame_failure(job, status, "rank %u on %s: %s", job->ranks[next].number, job->host,
                      error.text);
}
