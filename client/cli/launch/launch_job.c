/* The job's message has the plan, the maps, and the state of this process that ranks inherit. */
#include "client/cli/launch/launch_job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "client/cli/launch/console.h"
#include "client/cli/launch/link.h"
#include "client/cli/launch/process_sets.h"
#include "client/cli/launch/slurm_job.h"
#include "proto/hosts/flux_allocation.h"
#include "proto/util/program.h"
#include "proto/util/rlimits.h"
#include "proto/wire/local.h"

/* Each word is followed by a NUL. */
static ProtobufCBinaryData join_words(char *const *words, struct arena *arena)
{
    size_t size = 0;
    for (char *const *word = words; *word; word++)
        size += strlen(*word) + 1;
    char *joined = check_oom(arena_alloc(arena, size + 1));
    for (char *end = joined; *words; words++)
        end = stpcpy(end, *words) + 1;
    return BYTES(joined, size);
}

static Step__App *describe_app(const struct plan *plan, const struct plan_app *planned,
                               struct arena *arena)
{
    Step__App *app = check_oom(arena_alloc(arena, sizeof *app));
    step__app__init(app);
    app->size = planned->size;
    app->argv = join_words(planned->argv, arena);
    app->folder = (char *)planned->folder;
    app->binding = (Step__Binding)planned->binding;
    app->binding_width = planned->binding_width;
    app->spread = (Step__Binding)planned->spread;
    app->cpus_per_rank = planned->cpus_per_rank;
    if (!app->cpus_per_rank && !plan->node_options.stays_in_task)
        app->cpus_per_rank = slurm_job_cpus_per_task();
    app->binds_as_slurm = app->cpus_per_rank && !planned->cpus_per_rank && !planned->names_binding;
    return app;
}

static void describe_ranks(Step__Job *job, const struct plan *plan, struct arena *arena)
{
    job->n_hosts = job->n_counts = plan->hosts.count;
    job->hosts = check_oom(arena_alloc(arena, job->n_hosts * sizeof(char *)));
    job->counts = check_oom(arena_alloc(arena, job->n_hosts * sizeof(uint32_t)));
    for (size_t i = 0; i < job->n_hosts; i++) {
        job->hosts[i] = (char *)plan->hosts.items[i].name;
        job->counts[i] = plan->hosts.items[i].slots;
    }
    job->cyclic = plan->cyclic;
    job->runs = plan->runs;
    job->n_runs = plan->run_count * 2;
    job->may_oversubscribe = plan->may_oversubscribe;
    job->n_apps = plan->app_count;
    job->apps = check_oom(arena_alloc(arena, job->n_apps * sizeof(Step__App *)));
    for (size_t i = 0; i < job->n_apps; i++)
        job->apps[i] = describe_app(plan, &plan->apps[i], arena);
}

/* Whether our CUDA_VISIBLE_DEVICES and its like are meant for every node. In an allocation they
 * describe this node's own share, unless Slurm or Flux has given the job no GPUs. */
static bool forwards_devices(void)
{
    struct hosts allocation = {0};
    const struct flux_allocation *flux;
    struct error ignored;
    if (*slurm_job_id())
        return !getenv("SLURM_JOB_GPUS") && !getenv("SLURM_STEP_GPUS");
    if (flux_allocation_get(&flux, &ignored) > 0)
        return !flux->has_gpus;
    bool is_outside = hosts_allocation(&allocation, NULL, &ignored) == 0;
    hosts_release(&allocation);
    return is_outside;
}

static void describe_resources(Step__Job *job, const struct plan *plan, struct arena *arena)
{
    job->slurm_job = (char *)slurm_job_id();
    /* A task's share has been worked out already, and is all that its ranks have. */
    if (!plan->node_options.stays_in_task) {
        job->gpu_binding = (char *)slurm_job_gpu_binding(arena);
        job->gpus_per_node = slurm_job_gpus_per_node();
    }
    job->forwards_devices = forwards_devices();
    job->is_dry_run = plan->dry_run;
    job->lists_resources = plan->dry_run || plan->verbose;
    /* Any node may find that it can't bind its ranks, and then none should have run. */
    job->starts_held = job->lists_resources || *job->gpu_binding;
    for (size_t i = 0; i < plan->app_count; i++)
        if (plan->apps[i].binding != PLAN_BIND_NONE)
            job->starts_held = true;
}

/* What the ranks inherit from this process, as if they were its children. */
static void describe_process(Step__Job *job, struct env *env, struct arena *arena)
{
    job->limits = check_oom(arena_alloc(arena, RLIMIT_NLIMITS * sizeof(Step__Limit *)));
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        struct rlimit own;
        if (!rlimits_is_propagated(resource) || getrlimit(resource, &own) < 0)
            continue;
        Step__Limit *limit = check_oom(arena_alloc(arena, sizeof *limit));
        step__limit__init(limit);
        limit->resource = (uint32_t)resource;
        limit->soft = own.rlim_cur;
        job->limits[job->n_limits++] = limit;
    }
    job->umask = umask(0);
    umask(job->umask);
    job->environment = join_words(check_oom(env_array(env)), arena);
    job->login_host = check_oom(arena_alloc(arena, HOST_SIZE));
    local_host(job->login_host);
}

static void list_processes(Step__Processes *processes, uint32_t size, struct arena *arena)
{
    size_t bytes = size * sizeof(uint32_t);
    step__processes__init(processes);
    processes->pids = memset(check_oom(arena_alloc(arena, bytes)), 0, bytes);
    processes->statuses = memset(check_oom(arena_alloc(arena, bytes)), -1, bytes);
    processes->n_pids = processes->n_statuses = size;
}

void launch_job_describe(struct launch_job *job, Step__Process *parent, uint32_t origin_app)
{
    const struct plan *plan = job->plan;
    struct arena *arena = &job->maps.arena;
    Step__Job *spec = &job->spec;
    step__job__init(spec);
    spec->parent = parent;
    spec->origin_app = origin_app;
    spec->head_node = job->root.layout.head_node;
    spec->port = job->root.port;
    spec->root_addr = job->root.address;
    spec->idle_timeout_ms = node_options_running_idle_timeout_ms(&plan->node_options);
    spec->size = console_get_size(&job->terminal_size) ? &job->terminal_size : NULL;
    spec->keeps_going = plan->keep_going;
    spec->stops_at_exec = plan->waits_for_debugger;
    job_maps_describe(&job->maps, spec);
    describe_ranks(spec, plan, arena);
    describe_resources(spec, plan, arena);
    describe_process(spec, job->maps.env, arena);
    process_sets_describe(spec, plan->size, job->maps.stack, arena);
    list_processes(&job->processes, plan->size, arena);
}

void launch_job_release(struct launch_job *job)
{
    layout_release(&job->layout);
    job_maps_release(&job->maps);
}

const struct layout *launch_job_layout(struct launch_job *job)
{
    if (!job->layout.node_of)
        check_oom_status(layout_init_for_job(&job->layout, &job->spec));
    return &job->layout;
}

Step__Job launch_job_summary(const struct launch_job *job, struct arena *arena)
{
    Step__Job summary = job->spec;
    summary.environment = BYTES(NULL, 0);
    summary.n_maps = summary.n_limits = summary.n_preput = 0;
    summary.shim = NULL;
    summary.apps = check_oom(arena_alloc(arena, summary.n_apps * sizeof(Step__App *)));
    for (size_t i = 0; i < summary.n_apps; i++) {
        summary.apps[i] = check_oom(arena_alloc(arena, sizeof(Step__App)));
        *summary.apps[i] = *job->spec.apps[i];
        summary.apps[i]->n_changes = 0;
    }
    return summary;
}

void launch_job_send(struct launch_job *job, const Step__Message *message)
{
    if (job->link)
        link_send(job->link, message);
    else if (job->spec.name && !job->spec.parent)
        root_send(&job->root, message);
}

void launch_job_note_processes(struct launch_job *job, const Step__Message *message)
{
    Step__Processes *processes = &job->processes;
    if (message->body_case == STEP__MESSAGE__BODY_STARTED) {
        const uint32_t *pairs = message->started->pids;
        for (size_t i = 0; i + 1 < message->started->n_pids; i += 2)
            if (pairs[i] < processes->n_pids)
                processes->pids[pairs[i]] = pairs[i + 1];
    } else if (message->body_case == STEP__MESSAGE__BODY_ENDED) {
        const uint32_t *pairs = message->ended->statuses;
        for (size_t i = 0; i + 1 < message->ended->n_statuses; i += 2)
            if (pairs[i] < processes->n_statuses && processes->statuses[pairs[i]] < 0)
                processes->statuses[pairs[i]] = (int32_t)pairs[i + 1];
    } else if (message->body_case == STEP__MESSAGE__BODY_FAILURE && message->failure->death) {
        const Step__Process *dead = message->failure->death->source;
        if (dead && dead->rank < processes->n_statuses)
            processes->statuses[dead->rank] = (int32_t)message->failure->status;
    }
}
