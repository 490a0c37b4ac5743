#include "daemon/step/start.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/step/blame.h"
#include "daemon/step/environment.h"
#include "daemon/step/input.h"
#include "daemon/step/pmi1_server.h"
#include "daemon/step/pmix_host.h"
#include "daemon/step/pulse.h"
#include "daemon/step/relay.h"
#include "daemon/step/shim.h"
#include "daemon/step/spawn.h"
#include "daemon/step/topology.h"
#include "proto/base/exec.h"
#include "proto/base/program.h"
#include "proto/launch/pattern.h"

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
    rank->job->input = input_create(rank->job->tree, ends[1]);
    return ends[0];
}

static int open_output(struct rank *rank, bool is_error, struct error *error)
{
    const struct job *job = rank->job;
    const char *pattern = is_error ? job->spec->error_pattern : job->spec->output_pattern;
    int ends[2];
    if (*pattern)
        return pattern_open(pattern, rank->number, job->host, error);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return out_of_descriptors(error);
    relay_add_pipe(job->relay, ends[0], rank->number, is_error);
    return ends[1];
}

static int open_pmi(struct rank *rank, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return out_of_descriptors(error);
    pmi1_server_add(rank->job->pmi1, rank, ends[0]);
    return ends[1];
}

static int open_descriptors(struct rank *rank, int *fds, struct error *error)
{
    if ((fds[STDIN_FILENO] = open_input(rank, error)) < 0 ||
        (fds[STDOUT_FILENO] = open_output(rank, false, error)) < 0 ||
        (fds[STDERR_FILENO] = open_output(rank, true, error)) < 0 ||
        (fds[SPAWN_PMI_FD] = open_pmi(rank, error)) < 0)
        return -1;
    return 0;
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
    };
    hwloc_bitmap_t cpus = topology_place(spec, rank->local);
    cpu_set_t *mask = cpus ? topology_to_mask(cpus, &spawn.cpus_size) : NULL;
    spawn.cpus = mask;
    struct arena arena = {0};
    int status = shim_prepare(&spawn, spec->shim, env, &arena, error) < 0 ||
                         open_descriptors(rank, spawn.fds, error) < 0
                     ? EXIT_OWN_FAILURE
                     : spawn_run(&spawn, &rank->pid, error);
    for (int i = 0; i <= SPAWN_PMI_FD; i++)
        if (spawn.fds[i] > 0)
            close(spawn.fds[i]);
    arena_release(&arena);
    CPU_FREE(mask);
    hwloc_bitmap_free(cpus);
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
        pulse_if_due(job->tree);
    }
    return 0;
}

void start_ranks(struct job *job)
{
    struct error error;
    uint32_t next = 0;
    int status = 0;
    if (environment_prepare(job->environment, &error) < 0 || pmix_host_begin_job(job, &error) < 0)
        status = EXIT_OWN_FAILURE;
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
