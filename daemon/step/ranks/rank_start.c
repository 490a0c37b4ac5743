/* A rank is started by vfork, because copying the step's page tables would cost more than the exec,
 * and posix_spawn can neither bind nor limit a child. The step has no signal handlers that could
 * run in the child.
 *
 * A rank also gets the shim, as it would from a hook, so that the launchers which it starts are
 * hooked in their turn. */
#include "daemon/step/ranks/rank_start.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/overlay/heartbeat.h"
#include "daemon/step/pmi/pmi_server.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/ranks/claims.h"
#include "daemon/step/ranks/debugger.h"
#include "daemon/step/ranks/examiner.h"
#include "daemon/step/ranks/gpus.h"
#include "daemon/step/ranks/hardware.h"
#include "daemon/step/ranks/rank_env.h"
#include "daemon/step/stdio/rank_stdio.h"
#include "proto/node/shares.h"
#include "proto/step/shim.h"
#include "proto/util/argv.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/preload.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* A rank's pid is known only in the child, which writes it over the placeholder. */
#define PID_VARIABLE "SLURM_TASK_PID"
#define PID_PLACEHOLDER "not-yet-known"

/* All that the child needs, since it may not allocate. */
struct rank_exec {
    const struct rank *rank;
    const char *path;
    char *const *argv;
    char *const *envp;
    int fds[JOB_PMI_FD + 1]; /* each is above JOB_PMI_FD, or 0 for the step's own /dev/null */
    cpu_set_t *cpus;         /* NULL to stay unbound */
    size_t cpus_size;
    struct argv helper_argv; /* holds `path` and `argv`, if they are rankenv-exec's */
    struct arena arena;      /* holds `envp`, if the shim was added */
};

/* The user's soft limit, as far as this node's hard limit allows. */
static rlim_t soft_limit(const Step__Limit *wanted, const struct rlimit *own)
{
    return wanted->soft < own->rlim_max ? wanted->soft : own->rlim_max;
}

static void apply_limits(const Step__Job *spec)
{
    for (size_t i = 0; i < spec->n_limits; i++) {
        struct rlimit limit;
        if (getrlimit(spec->limits[i]->resource, &limit) < 0)
            continue;
        if (spec->limits[i]->soft == limit.rlim_cur)
            continue;
        limit.rlim_cur = soft_limit(spec->limits[i], &limit);
        setrlimit(spec->limits[i]->resource, &limit);
    }
}

/* Gives the soft limits that a rank has after apply_limits. */
static void predict_limits(const Step__Job *spec, uint64_t soft[RLIMIT_NLIMITS])
{
    struct rlimit own[RLIMIT_NLIMITS] = {0};
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        getrlimit(resource, &own[resource]);
        soft[resource] = own[resource].rlim_cur;
    }
    for (size_t i = 0; i < spec->n_limits; i++) {
        uint32_t resource = spec->limits[i]->resource;
        soft[resource] = soft_limit(spec->limits[i], &own[resource]);
    }
}

static void fill_in_pid(char *const *envp)
{
    for (; *envp; envp++)
        if (strcmp(*envp, PID_VARIABLE "=" PID_PLACEHOLDER) == 0)
            snprintf(*envp + strlen(PID_VARIABLE "="), sizeof PID_PLACEHOLDER, "%d", (int)getpid());
}

/* It runs in the child, and returns only on failure, with an exit status. */
static int become_rank(const struct rank_exec *exec, struct error *error)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int fd = 0; fd <= JOB_PMI_FD; fd++)
        dup2(exec->fds[fd], fd);
    process_close_from(JOB_PMI_FD + 1);
    if (rank_stdio_is_interactive(exec->rank))
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    fill_in_pid(exec->envp);
    if (exec->cpus && sched_setaffinity(0, exec->cpus_size, exec->cpus) < 0) {
        error_set(error, "can't bind it to its CPUs: %s", strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    apply_limits(exec->rank->job->spec);
    if (exec->rank->job->spec->stops_at_exec && debugger_prepare_child() < 0) {
        error_set(error, "can't stop it for a debugger: ptrace: %s", strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return exec_file(exec->path, exec->argv, exec->envp, error);
}

/* Returns 0 once the program runs, or the exit status that says why it doesn't. */
// NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
static __attribute__((noinline)) int fork_and_exec(const struct rank_exec *exec, pid_t *pid,
                                                   struct error *error)
{
    /* The child shares our memory until its exec, and leaves here why that failed. This function is
     * never inlined, so that the child can't overwrite its caller's variables. */
    volatile int status = 0;
    pid_t child = vfork();
    if (child == 0) {
        status = become_rank(exec, error);
        _exit(status);
    }
    if (child < 0) {
        error_set(error, "can't start a process (%s); see ulimit -u", strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    if (status)
        waitpid(child, NULL, 0);
    else
        *pid = child;
    return status;
}
// NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)

/* Tells the shim that these values are this rank's own, and no sign that another is starting. */
static void mark_variables_seen(const Step__Shim *shim, struct env *env)
{
    struct buffer seen = {0};
    char digest[SHIM_DIGEST_SIZE];
    for (size_t i = 0; i < shim->n_watched; i++) {
        const char *value = env_get(env, shim->watched[i]);
        if (!value)
            continue;
        shim_digest(shim->watched[i], value, digest);
        buffer_add_text(&seen, digest);
    }
    if (seen.size)
        env_set_buffer(env, SHIM_SEEN_VARIABLE, &seen);
}

static bool is_launcher(const Step__Shim *shim, const struct preload_target *target)
{
    for (size_t i = 0; i < shim->n_programs; i++)
        if (strcmp(shim->programs[i], text_basename(target->path)) == 0 ||
            strcmp(shim->programs[i], target->name) == 0)
            return true;
    return false;
}

/* Sends the exec through rankenv-exec, as the shim would have. */
static int exec_through_helper(struct rank_exec *exec, struct error *error)
{
    char helper[PATH_MAX];
    if (install_path(INSTALL_HELPERS "/" SHIM_HELPER, helper, error) < 0)
        return -1;
    struct argv *argv = &exec->helper_argv;
    argv_add_all(argv, (char *[]){helper, SHIM_EXEC_FLAG, "rankenv-step", "--", NULL});
    argv_add(argv, exec->path);
    argv_add_all(argv, exec->argv);
    if (argv->failed)
        return error_no_memory(error);
    exec->path = argv->words[0];
    exec->argv = argv->words;
    return 0;
}

/* Sets `envp` from `env`, which it changes. */
static int add_shim(struct rank_exec *exec, struct env *env, struct error *error)
{
    const Step__Shim *shim = exec->rank->job->spec->shim;
    env_set(env, SHIM_TICKET_VARIABLE, shim->ticket);
    mark_variables_seen(shim, env);
    exec->envp = check_oom(env_array(env));
    if (!shim_is_wanted(env_get(env, SHIM_NESTED_VARIABLE)))
        return 0;

    char shim_path[PATH_MAX];
    if (install_path(INSTALL_HELPERS "/" PRELOAD_SHIM, shim_path, error) < 0)
        return -1;
    struct preload_target target;
    preload_inspect(&target, exec->path, shim_path);
    if (is_launcher(shim, &target)) {
        target = (struct preload_target){.path = "", .method = PRELOAD_AUDIT};
        if (exec_through_helper(exec, error) < 0)
            return -1;
    }
    struct preload preload = {&target, shim_path, exec->envp, NULL};
    void *memory = check_oom(arena_alloc(&exec->arena, preload_size(&preload)));
    exec->envp = preload_environment(&preload, memory);
    return 0;
}

/* Returns the rank's end, or -1. */
static int open_pmi_socket(struct rank *rank, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, "can't make a pipe (%s); raise ulimit -Hn", strerror(errno));
    pmi_server_add_client(rank->job->pmi, rank, ends[0]);
    return ends[1];
}

/* As under mpirun, a spawned program may also be in the folders of the spawn's "path", even if its
 * name has a slash, or in its working directory. Returns as exec_find. */
static int find_program(const struct rank *rank, const char *name, const struct env *env,
                        char path[PATH_MAX], struct error *error)
{
    const char *folders = job_app_of(rank)->search_path;
    while (*name != '/' && *folders) {
        char candidate[PATH_MAX];
        int length = (int)strcspn(folders, ":");
        snprintf(candidate, sizeof candidate, "%.*s/%s", length, folders, name);
        if (length && exec_find(candidate, NULL, path, error) == 0)
            return 0;
        folders += length + (folders[length] == ':');
    }
    int status = exec_find(name, env_get(env, "PATH"), path, error);
    struct error ignored;
    if (status && rank->job->spec->parent && exec_find(name, ".", path, &ignored) == 0)
        return 0;
    return status;
}

/* Returns 0, or the exit status that says why the rank doesn't run. */
static int start_rank(struct rank *rank, char **argv, struct examiner *examiner,
                      struct error *error)
{
    struct env *env = rank_env_build(rank->job->env, rank, error);
    if (!env)
        return EXIT_OWN_FAILURE;
    char path[PATH_MAX];
    int status = find_program(rank, argv[0], env, path, error);
    if (examiner &&
        examiner_add_rank(examiner, rank, env, argv[0], status ? NULL : path, error) < 0)
        return EXIT_OWN_FAILURE;
    if (status)
        return status;
    /* This comes after the maps, which mustn't see the placeholder. */
    if (*rank->job->spec->slurm_job && env_get(env, "SLURM_PROCID"))
        env_set(env, PID_VARIABLE, PID_PLACEHOLDER);

    struct rank_exec exec = {.rank = rank, .path = path, .argv = argv};
    status = EXIT_OWN_FAILURE;
    if (rank->cpus)
        exec.cpus = topology_to_mask(rank->cpus, &exec.cpus_size);
    if (add_shim(&exec, env, error) < 0)
        goto out;
    if (rank_stdio_open(rank, exec.fds, error) < 0)
        goto out;
    exec.fds[JOB_PMI_FD] = open_pmi_socket(rank, error);
    if (exec.fds[JOB_PMI_FD] < 0)
        goto out;
    status = fork_and_exec(&exec, &rank->pid, error);
    if (status == 0 && rank->job->spec->stops_at_exec)
        debugger_leave_stopped(rank->pid);
out:
    for (int i = 0; i <= JOB_PMI_FD; i++)
        if (exec.fds[i] > 0)
            close(exec.fds[i]);
    argv_release(&exec.helper_argv);
    arena_release(&exec.arena);
    CPU_FREE(exec.cpus);
    return status;
}

static void report_rank_failure(const struct rank *rank, int status, const struct error *error)
{
    first_error_report(rank->job, status, "rank %u on %s: %s", rank->number, rank->job->host,
                       error->text);
}

/* The step itself enters each program's folder, since the search for the program and the output
 * files are relative to it. Returns the program's words, or NULL. */
static char **enter_app(const struct rank *rank, struct error *error)
{
    const Step__App *app = job_app_of(rank);
    if (chdir(app->folder) < 0) {
        error_set(error, "can't enter %s (%s); choose a folder with %s", app->folder,
                  strerror(errno), rank->job->spec->parent ? "the info key wdir" : "--chdir");
        return NULL;
    }
    return job_split_words(rank->job, app->argv);
}

void rank_start_all(struct job *job)
{
    mode_t own_umask = umask(job->spec->umask);
    char **argv = NULL;
    uint64_t limits[RLIMIT_NLIMITS];
    struct examiner *examiner = examiner_create(job, limits);
    if (examiner)
        predict_limits(job->spec, limits);
    for (uint32_t i = 0; i < job->rank_count; i++) {
        struct rank *rank = &job->ranks[i];
        struct error error;
        if (i == 0 || rank->app != job->ranks[i - 1].app)
            argv = enter_app(rank, &error);
        int status = argv ? start_rank(rank, argv, examiner, &error) : EXIT_OWN_FAILURE;
        if (status) {
            report_rank_failure(rank, status, &error);
            break;
        }
        job->running++;
        heartbeat_send_if_due(job->overlay);
    }
    examiner_finish(examiner);
    umask(own_umask);
    /* A step that stays must not keep a file system busy. */
    if (chdir("/") < 0)
        job->spent = true;
}

static char *hardware_fact(const struct rank *rank, enum hardware_fact fact)
{
    return rank->hardware.values[fact] ? (char *)rank->hardware.values[fact] : "";
}

/* The GPUs are the rank's share if it was given one, and else those that it will see. */
static int describe_resources(const struct rank *rank, Step__Resources *resources,
                              struct error *error)
{
    struct job *job = rank->job;
    const struct env *env = rank_env_build(job->env, rank, error);
    if (!env)
        return -1;
    const char *gpus = gpus_visible(env);
    if (rank_env_needs(job->env) & MAP_NEEDS_GPUS ||
        job_app_of(rank)->binding == STEP__BINDING__BIND_GPU)
        gpus = hardware_fact(rank, HARDWARE_GPUS);
    resources->cpus =
        rank->cpus ? shares_describe_cpus(rank->cpus, &job->arena) : (char *)job->usable_cpus;
    resources->numa = hardware_fact(rank, HARDWARE_NUMA);
    resources->nic = hardware_fact(rank, HARDWARE_NIC);
    resources->hca = hardware_fact(rank, HARDWARE_HCA);
    resources->gpus = check_oom(arena_strdup(&job->arena, gpus ? gpus : "any"));
    return 0;
}

static void send_placed(struct job *job)
{
    Step__Placed placed = STEP__PLACED__INIT;
    placed.ranks = check_oom(arena_alloc(&job->arena, job->rank_count * sizeof(Step__Resources *)));
    for (uint32_t i = 0; i < job->rank_count; i++) {
        const struct rank *rank = &job->ranks[i];
        Step__Resources *resources = check_oom(arena_alloc(&job->arena, sizeof *resources));
        step__resources__init(resources);
        resources->rank = rank->number;
        placed.ranks[placed.n_ranks++] = resources;
        if (!job->spec->lists_resources)
            continue;
        struct error error;
        if (describe_resources(rank, resources, &error) < 0) {
            report_rank_failure(rank, EXIT_OWN_FAILURE, &error);
            return;
        }
    }
    overlay_send_up(job->overlay, STEP_MESSAGE(PLACED, placed, &placed));
}

static int prepare_node(struct job *job, struct error *error)
{
    /* Both names would get a local rank 0. Slurm's nodes may rightly share a machine. */
    if (job->rank_count && !*job->spec->slurm_job && !claims_take_node(job)) {
        error_set(error, "the host list has this node under two names");
        return error_set_hint(error, "give it one, with all its slots");
    }
    if (rank_env_prepare(job->env, error) < 0)
        return -1;
    if (hardware_assign(job, error) < 0)
        return -1;
    return pmix_host_begin_job(job, error);
}

void rank_start_prepare(struct job *job)
{
    struct error error;
    if (prepare_node(job, &error) < 0) {
        first_error_report(job, EXIT_OWN_FAILURE, "%s: %s", job->host, error.text);
        return;
    }
    if (job->spec->starts_held)
        send_placed(job);
}
