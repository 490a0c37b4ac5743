/* launch --via openmpi, in flags that Open MPI 4 and 5 both take. */
#include <stdlib.h>
#include <string.h>

#include "client/backend/backend.h"
#include "proto/util/exec.h"
#include "proto/util/text.h"

/* Every MPI has an mpirun, and Debian keeps those of two in one folder. */
static bool is_open_mpis(const char *mpirun)
{
    char real[PATH_MAX];
    return realpath(mpirun, real) && !strstr(text_basename(real), "hydra") &&
           backend_comes_with(real, "ompi_info");
}

static bool find(char path[PATH_MAX])
{
    struct error unused;
    const char *search = getenv("PATH");
    return (exec_find("mpirun", search, path, &unused) == 0 && is_open_mpis(path)) ||
           exec_find("mpirun.openmpi", search, path, &unused) == 0;
}

/* Open MPI 4 moves the head node to the front, and both keep the order of an allocation. */
static bool keeps_host_order(const struct placement *placement)
{
    const struct hosts *hosts = &placement->plan->hosts;
    for (size_t i = 1; i < hosts->count; i++)
        if (hosts_is_this_machine(hosts->items[i].name))
            return false;
    return !getenv("SLURM_JOB_ID") || placement_is_sorted_for_slurm(placement);
}

/* Open MPI believes the scheduler's slots over ours. */
static bool exceeds_allocation(const struct plan *plan)
{
    struct error unused;
    struct hosts job = {0};
    bool allocated = hosts_allocation(&job, NULL, &unused) == 1;
    uint64_t slots = 0;
    for (size_t i = 0; i < job.count; i++)
        slots += job.items[i].slots;
    hosts_release(&job);
    return allocated && plan->size > slots;
}

/* NULL where only naming the host of each rank will do. */
static const char *mapping(const struct placement *placement)
{
    if (placement->plan->run_count || !keeps_host_order(placement) ||
        exceeds_allocation(placement->plan))
        return NULL;
    if (!placement->plan->cyclic || placement->layout.nodes == 1)
        return "slot";
    return placement->plan->app_count == 1 && placement_is_round_robin(placement) ? "node" : NULL;
}

static int add_binding(const struct plan *plan, const char *map_by, struct invocation *call,
                       struct error *error)
{
    static const char *const units[] = {"none", "hwthread", "core", "numa", "socket"};
    bool wide = plan->apps[0].binding != PLAN_BIND_NONE && plan->apps[0].binding_width > 1;
    if (plan->apps[0].binding != PLAN_BIND_NONE && !map_by)
        return error_set(
            error, "Open MPI can't bind ranks that are placed like this; name this host first "
                   "and fill the slots in blocks, or use --via native");
    if (wide && plan->apps[0].binding > PLAN_BIND_CORE)
        return error_set(error, "Open MPI binds a rank to one socket or NUMA domain at most; "
                                "count in cores, or use --via native");
    if (plan->apps[0].binding == PLAN_BIND_THREAD)
        invocation_add(call, "--use-hwthread-cpus");
    invocation_add(call, "--bind-to");
    invocation_add(call, "%s", units[plan->apps[0].binding]);
    invocation_add(call, "--map-by");
    if (wide)
        invocation_add(call, "%s:PE=%u", map_by, plan->apps[0].binding_width);
    else
        invocation_add(call, "%s", map_by ? map_by : "seq:OVERSUBSCRIBE");
    return 0;
}

static void add_hosts(const struct hosts *hosts, struct invocation *call)
{
    struct buffer list = {0};
    for (size_t i = 0; i < hosts->count; i++)
        buffer_format(&list, "%s%s:%u", i ? "," : "", hosts->items[i].name, hosts->items[i].slots);
    invocation_add_taken(call, &list);
}

static void add_host_of_each(const struct placement *placement, uint32_t first, uint32_t count,
                             struct invocation *call)
{
    struct buffer list = {0};
    for (uint32_t i = 0; i < count; i++)
        buffer_format(&list, "%s%s", i ? "," : "", placement_host_of(placement, first + i));
    invocation_add_taken(call, &list);
}

static int compose(const struct placement *placement, struct invocation *call, struct error *error)
{
    const struct plan *plan = placement->plan;
    const char *map_by = mapping(placement);
    if (add_binding(plan, map_by, call, error) < 0)
        return -1;
    if (plan->label)
        invocation_add(call, "--tag-output");
    invocation_add_all(call, plan->launcher_args);
    uint32_t first = 0;
    for (size_t i = 0; i < plan->app_count; first += plan->apps[i++].size) {
        if (i > 0)
            invocation_add(call, ":");
        invocation_add(call, "--host");
        if (map_by)
            add_hosts(&placement->slots, call);
        else
            add_host_of_each(placement, first, plan->apps[i].size, call);
        invocation_add(call, "-n");
        invocation_add(call, "%u", plan->apps[i].size);
        invocation_add(call, "--wdir");
        invocation_add(call, "%s", plan->apps[i].folder);
        placement_add_program(placement, &plan->apps[i], call);
    }
    return 0;
}

const struct backend backend_open_mpi = {
    .name = "openmpi",
    .program = "mpirun",
    .remedy = "install Open MPI (openmpi-bin) or load its module",
    .find = find,
    .compose = compose,
};
