/* What other launchers would do comes first: binding to cores, and Slurm's binding of GPUs. The
 * shares then start from the same things as under those launchers. */
#include "daemon/step/ranks/hardware.h"

#include <stdlib.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/ranks/binding.h"
#include "daemon/step/ranks/gpus.h"
#include "daemon/step/ranks/rank_env.h"
#include "proto/node/load.h"
#include "proto/node/shares.h"
#include "proto/place/grant.h"
#include "proto/util/program.h"

static bool has_binding(const struct job *job, Step__Binding binding)
{
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (job_app_of(&job->ranks[i])->binding == binding)
            return true;
    return false;
}

static bool binds_any_rank(const struct job *job)
{
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (job_app_of(&job->ranks[i])->binding != STEP__BINDING__BIND_NONE)
            return true;
    return false;
}

static bool may_bind_as_slurm(const struct job *job)
{
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (job_app_of(&job->ranks[i])->binds_as_slurm)
            return true;
    return false;
}

static bool needs_devices(const struct job *job)
{
    return job->spec->lists_resources || has_binding(job, STEP__BINDING__BIND_GPU) ||
           rank_env_needs(job->env) & MAP_NEEDS_HARDWARE & ~MAP_NEEDS_CPUS;
}

/* Gives the path of the topology file that the first rank's environment names, or "". */
static int find_topology_file(struct job *job, const char **file, struct error *error)
{
    struct survey survey;
    if (rank_env_survey(job->env, &job->ranks[0], &survey, error) < 0)
        return -1;
    *file = survey.topology_file;
    if (**file && **file != '/') {
        char *path = xasprintf("%s/%s", job_app_of(&job->ranks[0])->folder, *file);
        *file = check_oom(arena_strdup(&job->arena, path));
        free(path);
    }
    return 0;
}

/* Ranks that really run can be bound only to CPUs that are here. A dry run has all those of a file
 * that describes another machine. Returns whether it is such a run. */
static bool find_usable_cpus(const struct job *job, const struct node *node, hwloc_bitmap_t usable)
{
    hwloc_const_bitmap_t described = hwloc_topology_get_complete_cpuset(node->topology);
    bool is_imagined =
        job->spec->is_dry_run && topology_get() &&
        !hwloc_bitmap_isequal(described, hwloc_topology_get_complete_cpuset(topology_get()));
    hwloc_bitmap_copy(usable, hwloc_topology_get_allowed_cpuset(node->topology));
    if (!is_imagined)
        hwloc_bitmap_and(usable, usable, topology_usable());
    return is_imagined;
}

static int describe_ranks(struct job *job, Place__Rank *ranks, char *unbound_cpus,
                          struct error *error)
{
    char *device_files = check_oom(survey_device_files(&job->arena));
    for (uint32_t i = 0; i < job->rank_count; i++) {
        const struct rank *rank = &job->ranks[i];
        const Step__App *app = job_app_of(rank);
        struct survey survey;
        if (rank_env_survey(job->env, rank, &survey, error) < 0)
            return -1;
        if (i == 0 && grant_find(&survey, true, &job->arena, error) < 0)
            return -1;
        ranks[i] = survey.rank;
        ranks[i].device_files = device_files;
        ranks[i].cpus = rank->cpus ? shares_describe_cpus(rank->cpus, &job->arena) : unbound_cpus;
        if (app->binding != STEP__BINDING__BIND_GPU)
            continue;
        ranks[i].wants_gpus = ranks[i].binds_near_gpus = true;
        ranks[i].binding_width = app->binding_width;
        ranks[i].cpus = (char *)job->usable_cpus;
    }
    return 0;
}

static int take_shares(struct job *job, const struct share *shares, bool fit, struct error *error)
{
    for (uint32_t i = 0; i < job->rank_count; i++) {
        struct rank *rank = &job->ranks[i];
        rank->hardware = shares[i].facts;
        if (!shares[i].cpus)
            continue;
        if (!rank->hardware.values[HARDWARE_GPUS])
            return error_set(error, "rank %u is to be bound near its GPU, but %s", rank->number,
                             rank->hardware.reasons[HARDWARE_GPUS]);
        rank->cpus = check_oom(hwloc_bitmap_alloc());
        hwloc_bitmap_list_sscanf(rank->cpus, shares[i].cpus);
    }
    if (fit || job->spec->may_oversubscribe)
        return 0;
    return error_set(error, "its cores don't reach to bind each rank near its GPU; start fewer, or "
                            "add --oversubscribe");
}

static int share_out(struct job *job, const struct node *node, bool is_imagined,
                     struct error *error)
{
    Place__Rank *ranks = xcalloc(job->rank_count, sizeof *ranks);
    struct share *shares = xcalloc(job->rank_count, sizeof *shares);
    char *unbound_cpus = is_imagined ? "" : check_oom(survey_own_cpus(&job->arena));
    int result = describe_ranks(job, ranks, unbound_cpus, error);
    if (result == 0) {
        bool fit = shares_assign(node, ranks, job->rank_count, shares, &job->arena);
        result = take_shares(job, shares, fit, error);
    }
    free(shares);
    free(ranks);
    return result;
}

static int bind_as_launchers_do(struct job *job, const struct cpu_map *cpus, struct error *error)
{
    if (binding_assign(job, cpus, error) < 0)
        return -1;
    return gpus_assign(job, rank_env_shared(job->env), error);
}

static int assign_on_node(struct job *job, const struct node *node, struct error *error)
{
    hwloc_bitmap_t usable = check_oom(hwloc_bitmap_alloc());
    bool is_imagined = find_usable_cpus(job, node, usable);
    int result;
    job->usable_cpus = shares_describe_cpus(usable, &job->arena);
    if (hwloc_bitmap_iszero(usable) && binds_any_rank(job))
        result = error_set(error, "ranks can't be bound, since " TOPOLOGY_VARIABLE
                                  " has none of the CPUs there; try it with --dry-run");
    else
        result = bind_as_launchers_do(job, &(struct cpu_map){node->topology, usable}, error);
    if (result == 0)
        result = share_out(job, node, is_imagined, error);
    hwloc_bitmap_free(usable);
    return result;
}

int hardware_assign(struct job *job, struct error *error)
{
    const char *file = "";
    if (job->rank_count == 0)
        return 0;
    bool needs_shares = needs_devices(job) || rank_env_needs(job->env) & MAP_NEEDS_HARDWARE;
    if (!needs_shares && !binds_any_rank(job) && !may_bind_as_slurm(job))
        return gpus_assign(job, rank_env_shared(job->env), error);
    if ((needs_shares || binds_any_rank(job)) && find_topology_file(job, &file, error) < 0)
        return -1;
    if (!needs_shares && !*file)
        return bind_as_launchers_do(job, &(struct cpu_map){topology_get(), topology_usable()},
                                    error);
    struct node *node = node_load(file, needs_devices(job), error);
    int result = node ? assign_on_node(job, node, error) : -1;
    node_destroy(node);
    return result;
}
