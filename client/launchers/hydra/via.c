/* The backend for Hydra, the mpiexec of MPICH and of Intel MPI. Hydra fills the lines of its host
 * file in order, and starts again at the top while ranks are left. */
#include <stdlib.h>

#include "client/backend/backend.h"

static void list_hosts(const struct placement *placement, struct buffer *lines)
{
    const struct plan *plan = placement->plan;
    if (plan->run_count) {
        for (size_t i = 0; i < plan->run_count; i++) {
            uint32_t host = plan->runs[2 * i];
            uint32_t ranks = plan->runs[2 * i + 1];
            buffer_format(lines, "%s:%u\n", plan->hosts.items[host].name, ranks);
        }
        return;
    }
    for (size_t i = 0; i < placement->slots.count; i++) {
        const struct host *host = &placement->slots.items[i];
        buffer_format(lines, "%s:%u\n", host->name, plan->cyclic ? 1 : host->slots);
    }
}

/* The hosts go in a file, since Intel's -hosts takes no counts. */
static int add_host_file(const struct placement *placement, struct backend_command *command,
                         struct error *error)
{
    /* In any other order, Hydra would give one host's ranks to another. */
    if (getenv("SLURM_JOB_ID") && !placement_is_sorted_for_slurm(placement))
        return error_set(error, "in a Slurm job Hydra takes hosts only in Slurm's order; sort "
                                "them, or use --via srun");
    if (placement->plan->cyclic && !placement_is_round_robin(placement))
        return error_set(error, "Hydra can't deal ranks in turn to hosts with different slots; "
                                "use --placement block, or --via native");
    struct buffer lines = {0};
    list_hosts(placement, &lines);
    const char *path = backend_command_add_file(command, "./rankenv.hosts", &lines, error);
    if (!path)
        return -1;
    argv_add(&command->argv, "-machinefile");
    argv_add(&command->argv, path);
    return 0;
}

static int add_binding(const struct placement *placement, struct argv *argv, struct error *error)
{
    static const char *const units[] = {[PLAN_BIND_THREAD] = "hwthread",
                                        [PLAN_BIND_CORE] = "core",
                                        [PLAN_BIND_NUMA] = "numa",
                                        [PLAN_BIND_SOCKET] = "socket"};
    const struct plan_app *app = &placement->plan->apps[0];
    if (app->binding == PLAN_BIND_NONE)
        return 0;
    if (backend_has_sibling(placement->launcher, "hydra_bstrap_proxy"))
        return error_set(error, "Intel MPI ignores -bind-to; set I_MPI_PIN_DOMAIN in place of "
                                "--bind, or use --via native");
    argv_add(argv, "-bind-to");
    argv_addf(argv, "%s:%u", units[app->binding], app->binding_width);
    return 0;
}

static int compose_hydra(const struct placement *placement, struct backend_command *command,
                         struct error *error)
{
    struct argv *argv = &command->argv;
    const struct plan *plan = placement->plan;
    if (add_host_file(placement, command, error) < 0)
        return -1;
    if (add_binding(placement, argv, error) < 0)
        return -1;
    if (plan->label)
        argv_add(argv, "-prepend-rank");
    placement_add_pattern(argv, "-outfile-pattern", placement->by_launcher.output, 'r', 'h');
    placement_add_pattern(argv, "-errfile-pattern", placement->by_launcher.error, 'r', 'h');
    argv_add_all(argv, plan->launcher_args);
    for (size_t i = 0; i < plan->app_count; i++) {
        if (i > 0)
            argv_add(argv, ":");
        argv_add(argv, "-n");
        argv_addf(argv, "%u", plan->apps[i].size);
        argv_add(argv, "-wdir");
        argv_add(argv, plan->apps[i].folder);
        placement_add_program(placement, &plan->apps[i], argv);
    }
    return 0;
}

const struct backend backend_hydra = {
    .name = "hydra",
    .program = "mpiexec.hydra",
    .install_hint = "install MPICH (mpich) or Intel MPI, or load its module",
    .compose = compose_hydra,
    .writes_files = backend_writes_any_files,
    .version_marks = (const char *const[]){"HYDRA", "Intel(R)", NULL},
};
