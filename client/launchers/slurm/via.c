/* launch --via srun. */
#include <string.h>

#include "client/backend/backend.h"
#include "proto/hosts/hosts.h"

static bool is_even(const struct hosts *hosts)
{
    for (size_t i = 1; i < hosts->count; i++)
        if (hosts->items[i].slots != hosts->items[0].slots)
            return false;
    return true;
}

static int add_placement(const struct placement *placement, struct invocation *call,
                         struct error *error)
{
    const struct plan *plan = placement->plan;
    struct buffer list = {0};
    invocation_add(call, "--ntasks=%u", plan->size);
    /* With no hosts and no allocation, Slurm finds the nodes. */
    if (plan->source == PLAN_THIS_MACHINE) {
        if (plan->cyclic)
            invocation_add(call, "--distribution=cyclic");
        return 0;
    }
    if (is_even(&plan->hosts) && placement_is_sorted_for_slurm(placement)) {
        invocation_add(call, "--nodes=%zu", plan->hosts.count);
        buffer_add_text(&list, "--nodelist=");
        hosts_fold_for_slurm(&plan->hosts, &list);
        invocation_add_taken(call, &list);
        invocation_add(call, "--ntasks-per-node=%u", plan->hosts.items[0].slots);
        invocation_add(call, "--distribution=%s", plan->cyclic ? "cyclic" : "block");
        return 0;
    }
    for (uint32_t rank = 0; rank < plan->size; rank++)
        buffer_format(&list, "%s\n", placement_host_of(placement, rank));
    const char *path = invocation_file(call, "./rankenv.hosts", &list, error);
    if (!path)
        return -1;
    invocation_add(call, "--nodelist=%s", path);
    invocation_add(call, "--distribution=arbitrary");
    return 0;
}

static int add_binding(const struct plan *plan, struct invocation *call, struct error *error)
{
    static const char *const units[] = {[PLAN_BIND_THREAD] = "threads",
                                        [PLAN_BIND_CORE] = "cores",
                                        [PLAN_BIND_NUMA] = "ldoms",
                                        [PLAN_BIND_SOCKET] = "sockets"};
    if (plan->apps[0].binding == PLAN_BIND_NONE)
        return 0;
    invocation_add(call, "--cpu-bind=%s", units[plan->apps[0].binding]);
    if (plan->apps[0].binding_width == 1)
        return 0;
    if (plan->apps[0].binding > PLAN_BIND_CORE)
        return error_set(error, "srun binds a rank to one socket or NUMA domain at most; "
                                "count in cores, or use --via native");
    invocation_add(call, "--cpus-per-task=%u", plan->apps[0].binding_width);
    if (plan->apps[0].binding == PLAN_BIND_CORE)
        invocation_add(call, "--threads-per-core=1");
    return 0;
}

static int add_programs(const struct placement *placement, struct invocation *call,
                        struct error *error)
{
    const struct plan *plan = placement->plan;
    if (plan->app_count == 1) {
        placement_add_program(placement, plan->apps, call);
        return 0;
    }
    struct buffer lines = {0};
    uint32_t first = 0;
    for (size_t i = 0; i < plan->app_count; first += plan->apps[i++].size) {
        buffer_format(&lines, "%u-%u", first, first + plan->apps[i].size - 1);
        if (placement_write_program(placement, &plan->apps[i], &lines, error) < 0) {
            buffer_release(&lines);
            return -1;
        }
        buffer_add_char(&lines, '\n');
    }
    const char *path = invocation_file(call, "./rankenv.programs", &lines, error);
    if (!path)
        return -1;
    invocation_add(call, "--multi-prog");
    invocation_add(call, "%s", path);
    return 0;
}

static int compose(const struct placement *placement, struct invocation *call, struct error *error)
{
    const struct plan *plan = placement->plan;
    struct output_files files = placement->by_launcher;
    if (add_placement(placement, call, error) < 0 || add_binding(plan, call, error) < 0)
        return -1;
    invocation_add(call, "--chdir=%s", plan->apps[0].folder);
    /* As the other launchers do: ranks have the caller's variables also under sbatch --export=NONE,
     * rank 0 alone reads, and one rank's failure ends all. */
    invocation_add(call, "--export=ALL");
    invocation_add(call, "--input=0");
    invocation_add(call, "--kill-on-bad-exit=1");
    if (plan->label)
        invocation_add(call, "--label");
    placement_add_pattern(call, "--output", files.output, 't', 'N');
    if (!files.output || strcmp(files.output, files.error) != 0)
        placement_add_pattern(call, "--error", files.error, 't', 'N');
    invocation_add_all(call, plan->launcher_args);
    return add_programs(placement, call, error);
}

const struct backend backend_srun = {
    .name = "srun",
    .program = "srun",
    .remedy = "install Slurm's client (slurm-client) or load its module",
    .writes_files = backend_writes_any_files,
    .compose = compose,
};
