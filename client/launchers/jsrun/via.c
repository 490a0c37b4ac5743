/* The backend for IBM's jsrun. An Explicit Resource File (ERF) gives each rank its host and its
 * hardware threads. Since jsrun has no hook, each rank starts as rankenv exec. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/backend/backend.h"
#include "proto/step/output_pattern.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* How a host's ranks share its hardware threads, which is what the ERF counts. */
struct host_threads {
    uint32_t total;
    uint32_t per_rank;
    uint32_t next; /* the first that no rank has yet */
};

/* LSF counts cores and the ERF threads. This node is taken to be built like the others. */
static uint32_t count_threads_per_core(void)
{
    struct buffer mask = {0};
    uint32_t count = 0;
    io_read_file("/sys/devices/system/cpu/cpu0/topology/thread_siblings", &mask);
    for (const char *at = buffer_text(&mask); *at; at++) {
        const char hex_digit[] = {*at, '\0'};
        count += (uint32_t)__builtin_popcountl(strtoul(hex_digit, NULL, 16));
    }
    buffer_release(&mask);
    return count ? count : 1;
}

static int compare_host_names(const void *a, const void *b)
{
    return strcmp(((const struct host *)a)->name, ((const struct host *)b)->name);
}

/* `allocated` is the host's entry in the LSF job, or NULL. */
static struct host_threads divide_host(const struct plan_app *app, const struct host *host,
                                       const struct host *allocated, uint32_t per_core)
{
    uint32_t ranks = host->slots;
    uint32_t cores = allocated && allocated->slots ? allocated->slots : ranks;
    /* A dry run outside a job knows of no limit. */
    struct host_threads threads = {.total = allocated ? cores * per_core : UINT32_MAX};
    if (app->binding == PLAN_BIND_NONE)
        threads.per_rank = (cores > ranks ? cores / ranks : 1) * per_core;
    else if (app->binding == PLAN_BIND_CORE)
        threads.per_rank = app->binding_width * per_core;
    else
        threads.per_rank = app->binding_width;
    return threads;
}

/* Returns one entry for each of the plan's hosts, for the caller to free, or NULL. */
static struct host_threads *divide_hosts(const struct plan *plan, struct error *error)
{
    struct hosts job = {0};
    struct host_threads *threads = NULL;
    if (plan->apps[0].binding > PLAN_BIND_CORE) {
        error_set(error, "an ERF names threads, not sockets or NUMA domains; use --bind core:N");
        goto out;
    }
    if (hosts_allocation(&job, NULL, error) < 0)
        goto out;
    if (job.count)
        qsort(job.items, job.count, sizeof *job.items, compare_host_names);

    uint32_t per_core = count_threads_per_core();
    threads = xcalloc(plan->hosts.count, sizeof *threads);
    for (size_t i = 0; i < plan->hosts.count; i++) {
        const struct host *host = &plan->hosts.items[i];
        const struct host *allocated = NULL;
        if (job.count)
            allocated = bsearch(host, job.items, job.count, sizeof *host, compare_host_names);
        threads[i] = divide_host(&plan->apps[0], host, allocated, per_core);
    }
out:
    hosts_release(&job);
    return threads;
}

/* Returns the first thread of the host's next rank. When they run out, ranks share them. */
static uint32_t take_threads(struct host_threads *threads)
{
    if (threads->per_rank > threads->total - threads->next)
        threads->next = 0;
    uint32_t first = threads->next;
    threads->next += MIN(threads->per_rank, threads->total);
    return first;
}

static int write_ranks(const struct placement *placement, struct buffer *erf, struct error *error)
{
    const struct plan *plan = placement->plan;
    struct host_threads *hosts = divide_hosts(plan, error);
    if (!hosts)
        return -1;
    uint32_t rank = 0;
    for (size_t app = 0; app < plan->app_count; app++) {
        for (uint32_t end = rank + plan->apps[app].size; rank < end; rank++) {
            struct host_threads *threads = &hosts[placement->layout.node_of[rank]];
            uint32_t first = take_threads(threads);
            buffer_format(erf, "rank: %u: { hostname: %s; cpu: {%u-%u} ; gpu: * ; mem: * }", rank,
                          placement_host_of(placement, rank), first, first + threads->per_rank - 1);
            if (plan->app_count > 1)
                buffer_format(erf, " : app %zu", app);
            buffer_add_char(erf, '\n');
        }
    }
    free(hosts);
    return 0;
}

static int write_apps(const struct placement *placement, const char *cli, struct buffer *erf,
                      struct error *error)
{
    if (placement_check_plain_path(cli, error) < 0)
        return -1;
    for (size_t i = 0; i < placement->plan->app_count; i++) {
        buffer_format(erf, "app %zu: %s exec --launcher=jsrun --", i, cli);
        if (placement_write_program(placement, &placement->plan->apps[i], erf, error) < 0)
            return -1;
        buffer_add_char(erf, '\n');
    }
    return 0;
}

/* Several programs are named in the ERF, and a single one on the command line. */
static int add_erf(const struct placement *placement, const char *cli,
                   struct backend_command *command, struct error *error)
{
    struct buffer erf = {0};
    int result = -1;
    buffer_add_text(&erf, "overlapping_rs: allow\ncpu_index_using: logical\n");
    if (placement->plan->app_count > 1 && write_apps(placement, cli, &erf, error) < 0)
        goto out;
    if (write_ranks(placement, &erf, error) < 0)
        goto out;
    const char *path = backend_command_add_file(command, "./rankenv.erf", &erf, error);
    if (!path)
        goto out;
    argv_add(&command->argv, "--erf_input");
    argv_add(&command->argv, path);
    result = 0;
out:
    buffer_release(&erf);
    return result;
}

static bool is_per_rank(const char *pattern)
{
    struct error unused;
    return pattern && output_pattern_check(pattern, &unused) == 1;
}

/* jsrun's --stdio_mode holds for both streams, so both files must be of one kind. */
static bool writes_files(const struct plan *plan)
{
    return is_per_rank(plan->apps[0].output) == is_per_rank(plan->apps[0].error);
}

static void add_output(const struct placement *placement, struct argv *argv)
{
    bool individual = is_per_rank(placement->by_launcher.output);
    if (individual || placement->plan->label) {
        argv_add(argv, "--stdio_mode");
        argv_add(argv, individual ? "individual" : "prepended");
    }
    placement_add_pattern(argv, "--stdio_stdout", placement->by_launcher.output, 't', 'h');
    placement_add_pattern(argv, "--stdio_stderr", placement->by_launcher.error, 't', 'h');
}

/* The words before the first long option are for Spectrum MPI, such as -gpu. The rest are jsrun's.
 */
static void add_launcher_args(char **words, struct argv *argv)
{
    struct buffer for_mpi = {0};
    for (; *words && !text_after(*words, "--"); words++)
        buffer_format(&for_mpi, "%s%s", for_mpi.size ? " " : "", *words);
    if (for_mpi.size || for_mpi.failed) {
        argv_add(argv, "--smpiargs");
        argv_add_buffer(argv, &for_mpi);
    }
    argv_add_all(argv, words);
}

static int compose_jsrun(const struct placement *placement, struct backend_command *command,
                         struct error *error)
{
    struct argv *argv = &command->argv;
    const struct plan *plan = placement->plan;
    char cli[PATH_MAX];
    if (install_path(INSTALL_CLI, cli, error) < 0)
        return -1;
    if (add_erf(placement, cli, command, error) < 0)
        return -1;
    argv_add(argv, "--chdir");
    argv_add(argv, plan->apps[0].folder);
    add_output(placement, argv);
    add_launcher_args(plan->launcher_args, argv);
    if (plan->app_count == 1) {
        argv_add_all(argv, (char *[]){cli, "exec", "--launcher=jsrun", "--", NULL});
        placement_add_program(placement, plan->apps, argv);
    }
    return 0;
}

static int check_lsf_job(struct error *error)
{
    if (getenv("LSB_JOBID"))
        return 0;
    return error_set(error, "no LSF job was found (LSB_JOBID is unset), and jsrun works only in "
                            "one; run this under bsub, or choose another --via");
}

const struct backend backend_jsrun = {
    .name = "jsrun",
    .program = "jsrun",
    .install_hint =
        "install IBM's Job Step Manager, which comes with Spectrum MPI, or load its module",
    .compose = compose_jsrun,
    .check_usable = check_lsf_job,
    .writes_files = writes_files,
};
