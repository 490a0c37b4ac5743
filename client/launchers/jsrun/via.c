/* launch --via jsrun. An Explicit Resource File (ERF) places each rank, and since jsrun has no hook
 * each rank starts as rankenv exec. */
#include <stdlib.h>
#include <string.h>

#include "client/backend/backend.h"
#include "proto/step/output_pattern.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* A host's hardware threads, as the ERF counts them, and how its ranks share them. */
struct share {
    uint32_t threads;
    uint32_t width;
    uint32_t next;
};

/* LSF counts cores and the ERF threads. This node is taken to be built like the others. */
static uint32_t threads_per_core(void)
{
    struct buffer mask = {0};
    uint32_t count = 0;
    io_read_file("/sys/devices/system/cpu/cpu0/topology/thread_siblings", &mask);
    for (const char *digit = buffer_text(&mask); *digit; digit++)
        count += (uint32_t)__builtin_popcountl(strtoul((char[]){*digit, '\0'}, NULL, 16));
    buffer_release(&mask);
    return count ? count : 1;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct host *)a)->name, ((const struct host *)b)->name);
}

static struct share share_host(const struct plan *plan, const struct host *host,
                               const struct hosts *sorted_job, uint32_t per_core)
{
    const struct host *held = sorted_job->count ? bsearch(host, sorted_job->items,
                                                          sorted_job->count, sizeof *host, by_name)
                                                : NULL;
    uint32_t width =
        plan->apps[0].binding_width * (plan->apps[0].binding == PLAN_BIND_CORE ? per_core : 1);
    uint32_t cores = held && held->slots ? held->slots : host->slots;
    if (plan->apps[0].binding == PLAN_BIND_NONE)
        width = (cores > host->slots ? cores / host->slots : 1) * per_core;
    /* A dry run outside a job knows of no limit. */
    return (struct share){.threads = held ? cores * per_core : UINT32_MAX, .width = width};
}

static struct share *share_hosts(const struct plan *plan, struct error *error)
{
    struct hosts job = {0};
    struct share *shares = NULL;
    if (plan->apps[0].binding > PLAN_BIND_CORE) {
        error_set(error, "an ERF names threads, not sockets or NUMA domains; use --bind core:N");
    } else if (hosts_allocation(&job, NULL, error) >= 0) {
        uint32_t per_core = threads_per_core();
        if (job.count)
            qsort(job.items, job.count, sizeof *job.items, by_name);
        shares = xcalloc(plan->hosts.count, sizeof *shares);
        for (size_t i = 0; i < plan->hosts.count; i++)
            shares[i] = share_host(plan, &plan->hosts.items[i], &job, per_core);
    }
    hosts_release(&job);
    return shares;
}

static int write_ranks(const struct placement *placement, struct buffer *erf, struct error *error)
{
    const struct plan *plan = placement->plan;
    struct share *shares = share_hosts(plan, error);
    if (!shares)
        return -1;
    uint32_t rank = 0;
    for (size_t app = 0; app < plan->app_count; app++) {
        for (uint32_t end = rank + plan->apps[app].size; rank < end; rank++) {
            struct share *share = &shares[placement->layout.node_of[rank]];
            if (share->width > share->threads - share->next)
                share->next = 0;
            buffer_format(erf, "rank: %u: { hostname: %s; cpu: {%u-%u} ; gpu: * ; mem: * }", rank,
                          placement_host_of(placement, rank), share->next,
                          share->next + share->width - 1);
            share->next += share->width < share->threads ? share->width : share->threads;
            if (plan->app_count > 1)
                buffer_format(erf, " : app %zu", app);
            buffer_add_char(erf, '\n');
        }
    }
    free(shares);
    return 0;
}

static int write_apps(const struct placement *placement, const char *cli, struct buffer *erf,
                      struct error *error)
{
    if (placement_check_plain(cli, error) < 0)
        return -1;
    for (size_t i = 0; i < placement->plan->app_count; i++) {
        buffer_format(erf, "app %zu: %s exec --launcher=jsrun --", i, cli);
        if (placement_write_program(placement, &placement->plan->apps[i], erf, error) < 0)
            return -1;
        buffer_add_char(erf, '\n');
    }
    return 0;
}

static int add_erf(const struct placement *placement, const char *cli, struct invocation *call,
                   struct error *error)
{
    struct buffer erf = {0};
    const char *path = NULL;
    buffer_add_text(&erf, "overlapping_rs: allow\ncpu_index_using: logical\n");
    if ((placement->plan->app_count == 1 || write_apps(placement, cli, &erf, error) == 0) &&
        write_ranks(placement, &erf, error) == 0)
        path = invocation_file(call, "./rankenv.erf", &erf, error);
    buffer_release(&erf);
    if (!path)
        return -1;
    invocation_add(call, "--erf_input");
    invocation_add(call, "%s", path);
    return 0;
}

static bool is_per_rank(const char *pattern)
{
    struct error unused;
    return pattern && output_pattern_check(pattern, &unused) == 1;
}

/* One mode holds for both streams. */
static bool writes_files(const struct plan *plan)
{
    return is_per_rank(plan->apps[0].output) == is_per_rank(plan->apps[0].error);
}

static void add_output(const struct placement *placement, struct invocation *call)
{
    bool individual = is_per_rank(placement->by_launcher.output);
    if (individual || placement->plan->label) {
        invocation_add(call, "--stdio_mode");
        invocation_add(call, "%s", individual ? "individual" : "prepended");
    }
    placement_add_pattern(call, "--stdio_stdout", placement->by_launcher.output, 't', 'h');
    placement_add_pattern(call, "--stdio_stderr", placement->by_launcher.error, 't', 'h');
}

/* Words are Spectrum MPI's, such as -gpu, up to the first of jsrun's own long options. */
static void add_launcher_args(char **words, struct invocation *call)
{
    struct buffer for_mpi = {0};
    for (; *words && !text_after(*words, "--"); words++)
        buffer_format(&for_mpi, "%s%s", for_mpi.size ? " " : "", *words);
    if (for_mpi.size || for_mpi.failed) {
        invocation_add(call, "--smpiargs");
        invocation_add_taken(call, &for_mpi);
    }
    buffer_release(&for_mpi);
    invocation_add_all(call, words);
}

static int compose(const struct placement *placement, struct invocation *call, struct error *error)
{
    const struct plan *plan = placement->plan;
    char cli[PATH_MAX];
    if (install_path(INSTALL_CLI, cli, error) < 0 || add_erf(placement, cli, call, error) < 0)
        return -1;
    invocation_add(call, "--chdir");
    invocation_add(call, "%s", plan->apps[0].folder);
    add_output(placement, call);
    add_launcher_args(plan->launcher_args, call);
    if (plan->app_count == 1) {
        invocation_add_all(call, (char *[]){cli, "exec", "--launcher=jsrun", "--", NULL});
        placement_add_program(placement, plan->apps, call);
    }
    return 0;
}

static int check(struct error *error)
{
    if (getenv("LSB_JOBID"))
        return 0;
    return error_set(error, "no LSF job was found (LSB_JOBID is unset), and jsrun works only in "
                            "one; run this under bsub, or choose another --via");
}

const struct backend backend_jsrun = {
    .name = "jsrun",
    .program = "jsrun",
    .remedy = "install IBM's Job Step Manager, which comes with Spectrum MPI, or load its module",
    .check = check,
    .writes_files = writes_files,
    .compose = compose,
};
