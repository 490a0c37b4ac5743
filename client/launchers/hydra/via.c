/* launch --via hydra: the mpiexec of MPICH and of Intel MPI. */
#include <stdlib.h>

#include "client/backend/backend.h"

static int add_placement(const struct placement *placement, struct invocation *call,
                         struct error *error)
{
    const struct plan *plan = placement->plan;
    /* It would give one host's ranks to another. */
    if (getenv("SLURM_JOB_ID") && !placement_is_sorted_for_slurm(placement))
        return error_set(error, "in a Slurm job Hydra takes hosts only in Slurm's order; sort "
                                "them, or use --via srun");
    if (plan->cyclic && !placement_is_round_robin(placement))
        return error_set(error, "Hydra can't deal ranks in turn to hosts with different slots; "
                                "use --placement block, or --via native");
    /* In a file, since Intel's -hosts takes no counts. */
    struct buffer lines = {0};
    for (size_t i = 0; i < plan->run_count; i++)
        buffer_format(&lines, "%s:%u\n", plan->hosts.items[plan->runs[2 * i]].name,
                      plan->runs[2 * i + 1]);
    for (size_t i = 0; !plan->run_count && i < placement->slots.count; i++)
        buffer_format(&lines, "%s:%u\n", placement->slots.items[i].name,
                      plan->cyclic ? 1 : placement->slots.items[i].slots);
    const char *path = invocation_file(call, "./rankenv.hosts", &lines, error);
    if (!path)
        return -1;
    invocation_add(call, "-machinefile");
    invocation_add(call, "%s", path);
    return 0;
}

static int compose(const struct placement *placement, struct invocation *call, struct error *error)
{
    static const char *const units[] = {"none", "hwthread", "core", "numa", "socket"};
    const struct plan *plan = placement->plan;
    if (add_placement(placement, call, error) < 0)
        return -1;
    if (plan->apps[0].binding != PLAN_BIND_NONE) {
        if (backend_comes_with(placement->launcher, "hydra_bstrap_proxy"))
            return error_set(error, "Intel MPI ignores -bind-to; set I_MPI_PIN_DOMAIN in place of "
                                    "--bind, or use --via native");
        invocation_add(call, "-bind-to");
        invocation_add(call, "%s:%u", units[plan->apps[0].binding], plan->apps[0].binding_width);
    }
    if (plan->label)
        invocation_add(call, "-prepend-rank");
    placement_add_pattern(call, "-outfile-pattern", placement->by_launcher.output, 'r', 'h');
    placement_add_pattern(call, "-errfile-pattern", placement->by_launcher.error, 'r', 'h');
    invocation_add_all(call, plan->launcher_args);
    for (size_t i = 0; i < plan->app_count; i++) {
        if (i > 0)
            invocation_add(call, ":");
        invocation_add(call, "-n");
        invocation_add(call, "%u", plan->apps[i].size);
        invocation_add(call, "-wdir");
        invocation_add(call, "%s", plan->apps[i].folder);
        placement_add_program(placement, &plan->apps[i], call);
    }
    return 0;
}

const struct backend backend_hydra = {
    .name = "hydra",
    .program = "mpiexec.hydra",
    .remedy = "install MPICH (mpich) or Intel MPI, or load its module",
    .writes_files = backend_writes_any_files,
    .compose = compose,
};
