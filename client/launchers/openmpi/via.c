/* The backend for Open MPI, in flags that versions 4 and 5 both take. Where none of its mapping
 * policies gives the planned placement, the command names the host of each rank. */
#include <stdlib.h>
#include <string.h>

#include "client/backend/backend.h"
#include "proto/util/exec.h"
#include "proto/util/text.h"

/* Every MPI has an mpirun, and Debian keeps those of two in one folder. */
static bool belongs_to_open_mpi(const char *mpirun)
{
    char real[PATH_MAX];
    if (!realpath(mpirun, real))
        return false;
    return !strstr(text_basename(real), "hydra") && backend_has_sibling(real, "ompi_info");
}

static bool find_mpirun(char path[PATH_MAX])
{
    struct error unused;
    const char *search = getenv("PATH");
    if (exec_find("mpirun", search, path, &unused) == 0 && belongs_to_open_mpi(path))
        return true;
    return exec_find("mpirun.openmpi", search, path, &unused) == 0;
}

/* Open MPI 4 moves the head node to the front, and both versions keep the order of an allocation.
 */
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

/* Returns the policy for --map-by, or NULL if the host of each rank must be named. */
static const char *choose_mapping(const struct placement *placement)
{
    const struct plan *plan = placement->plan;
    if (plan->run_count || !keeps_host_order(placement) || exceeds_allocation(plan))
        return NULL;
    if (!plan->cyclic || placement->layout.nodes == 1)
        return "slot";
    if (plan->app_count == 1 && placement_is_round_robin(placement))
        return "node";
    return NULL;
}

static int add_binding_and_mapping(const struct plan *plan, const char *map_by, struct argv *argv,
                                   struct error *error)
{
    static const char *const units[] = {[PLAN_BIND_NONE] = "none",
                                        [PLAN_BIND_THREAD] = "hwthread",
                                        [PLAN_BIND_CORE] = "core",
                                        [PLAN_BIND_NUMA] = "numa",
                                        [PLAN_BIND_SOCKET] = "socket"};
    const struct plan_app *app = &plan->apps[0];
    bool bound = app->binding != PLAN_BIND_NONE;
    bool wide = bound && app->binding_width > 1;
    if (bound && !map_by)
        return error_set(
            error, "Open MPI can't bind ranks that are placed like this; name this host first "
                   "and fill the slots in blocks, or use --via native");
    if (wide && app->binding > PLAN_BIND_CORE)
        return error_set(error, "Open MPI binds a rank to one socket or NUMA domain at most; "
                                "count in cores, or use --via native");
    if (app->binding == PLAN_BIND_THREAD)
        argv_add(argv, "--use-hwthread-cpus");
    argv_add(argv, "--bind-to");
    argv_add(argv, units[app->binding]);
    argv_add(argv, "--map-by");
    if (wide)
        argv_addf(argv, "%s:PE=%u", map_by, app->binding_width);
    else
        argv_add(argv, map_by ? map_by : "seq:OVERSUBSCRIBE");
    return 0;
}

static void add_hosts_with_slots(const struct hosts *hosts, struct argv *argv)
{
    struct buffer list = {0};
    for (size_t i = 0; i < hosts->count; i++)
        buffer_format(&list, "%s%s:%u", i ? "," : "", hosts->items[i].name, hosts->items[i].slots);
    argv_add_buffer(argv, &list);
}

static void add_host_of_each_rank(const struct placement *placement, uint32_t first, uint32_t count,
                                  struct argv *argv)
{
    struct buffer list = {0};
    for (uint32_t i = 0; i < count; i++)
        buffer_format(&list, "%s%s", i ? "," : "", placement_host_of(placement, first + i));
    argv_add_buffer(argv, &list);
}

static int compose_open_mpi(const struct placement *placement, struct backend_command *command,
                            struct error *error)
{
    struct argv *argv = &command->argv;
    const struct plan *plan = placement->plan;
    const char *map_by = choose_mapping(placement);
    if (add_binding_and_mapping(plan, map_by, argv, error) < 0)
        return -1;
    if (plan->label)
        argv_add(argv, "--tag-output");
    argv_add_all(argv, plan->launcher_args);
    uint32_t first = 0;
    for (size_t i = 0; i < plan->app_count; i++) {
        if (i > 0)
            argv_add(argv, ":");
        argv_add(argv, "--host");
        if (map_by)
            add_hosts_with_slots(&placement->slots, argv);
        else
            add_host_of_each_rank(placement, first, plan->apps[i].size, argv);
        argv_add(argv, "-n");
        argv_addf(argv, "%u", plan->apps[i].size);
        argv_add(argv, "--wdir");
        argv_add(argv, plan->apps[i].folder);
        placement_add_program(placement, &plan->apps[i], argv);
        first += plan->apps[i].size;
    }
    return 0;
}

const struct backend backend_open_mpi = {
    .name = "openmpi",
    .program = "mpirun",
    .install_hint = "install Open MPI (openmpi-bin) or load its module",
    .compose = compose_open_mpi,
    .find = find_mpirun,
    .other_programs = (const char *const[]){"mpiexec", "mpirun.openmpi", NULL},
    .version_marks = (const char *const[]){"Open MPI", "OpenRTE", NULL},
};
