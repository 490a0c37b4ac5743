#include "daemon/step/slurm.h"

#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/util/capture.h"
#include "proto/util/program.h"

enum {
    SQUEUE_TIMEOUT_MS = 5000
};

/* As "2(x3),1". */
static void set_counts(struct env *env, const char *name, const Step__Job *spec)
{
    struct buffer text = {0};
    for (size_t first = 0, end = 0; first < spec->n_counts; first = end) {
        while (end < spec->n_counts && spec->counts[end] == spec->counts[first])
            end++;
        buffer_format(&text, "%s%u", first ? "," : "", spec->counts[first]);
        if (end - first > 1)
            buffer_format(&text, "(x%zu)", end - first);
    }
    env_set_buffer(env, name, &text);
}

static bool is_even(const Step__Job *spec)
{
    for (size_t node = 1; node < spec->n_counts; node++)
        if (spec->counts[node] != spec->counts[0])
            return false;
    return true;
}

static void set_hosts(struct env *env, const Step__Job *spec)
{
    struct buffer text = {0};
    struct hosts hosts = {.items = xcalloc(spec->n_hosts, sizeof *hosts.items)};
    for (; hosts.count < spec->n_hosts; hosts.count++)
        hosts.items[hosts.count].name = spec->hosts[hosts.count];
    hosts_fold_for_slurm(&hosts, &text);
    env_set_buffer(env, "SLURM_STEP_NODELIST", &text);
    hosts_release(&hosts);
}

void slurm_describe_launch(const struct job *job, struct env *env)
{
    const Step__Job *spec = job->spec;
    struct buffer ranks = {0};
    if (!*spec->slurm_job)
        return;
    env_set_number(env, "SLURM_NTASKS", job->layout.size);
    env_set_number(env, "SLURM_NPROCS", job->layout.size);
    env_set_number(env, "SLURM_STEP_NUM_TASKS", job->layout.size);
    env_set_number(env, "SLURM_NNODES", job->layout.nodes);
    env_set_number(env, "SLURM_STEP_NUM_NODES", job->layout.nodes);
    env_set_number(env, "SLURM_NODEID", job->node);
    set_counts(env, "SLURM_TASKS_PER_NODE", spec);
    set_counts(env, "SLURM_STEP_TASKS_PER_NODE", spec);
    set_hosts(env, spec);
    /* Lightning takes it for the number of ranks on each node. */
    if (env_get(env, "SLURM_NTASKS_PER_NODE") && is_even(spec))
        env_set_number(env, "SLURM_NTASKS_PER_NODE", job->rank_count);
    else
        env_unset(env, "SLURM_NTASKS_PER_NODE");
    for (uint32_t i = 0; i < job->rank_count; i++)
        buffer_format(&ranks, "%s%u", i ? "," : "", job->ranks[i].number);
    env_set_buffer(env, "SLURM_GTIDS", &ranks);
}

void slurm_describe_rank(const struct rank *rank, struct env *env)
{
    const Step__App *app = rank->job->spec->apps[rank->app];
    if (!*rank->job->spec->slurm_job)
        return;
    env_set_number(env, "SLURM_PROCID", rank->number);
    env_set_number(env, "SLURM_LOCALID", rank->local);
    if (rank->cpus && app->binding != STEP__BINDING__BIND_NONE)
        env_set_number(env, "SLURM_CPUS_PER_TASK", (unsigned long)hwloc_bitmap_weight(rank->cpus));
    else if (app->cpus_per_rank)
        env_set_number(env, "SLURM_CPUS_PER_TASK", app->cpus_per_rank);
}

bool slurm_is_suspended(const char *job_id)
{
    struct buffer state = {0};
    capture_output(
        (char *[]){"squeue", "--noheader", "--format=%T", "--jobs", (char *)job_id, NULL},
        SQUEUE_TIMEOUT_MS, &state);
    bool suspended =
        strstr(buffer_text(&state), "SUSPENDED") || strstr(buffer_text(&state), "STOPPED");
    buffer_release(&state);
    return suspended;
}
