/* The backend for srun. An even placement in Slurm's order of hosts is said in flags; any other
 * takes a file with the host of each rank. */
#include <string.h>

#include "client/backend/backend.h"
#include "proto/hosts/hosts.h"

static bool has_even_slots(const struct hosts *hosts)
{
    for (size_t i = 1; i < hosts->count; i++)
        if (hosts->items[i].slots != hosts->items[0].slots)
            return false;
    return true;
}

static int add_placement(const struct placement *placement, struct backend_command *command,
                         struct error *error)
{
    const struct plan *plan = placement->plan;
    struct argv *argv = &command->argv;
    struct buffer list = {0};
    argv_addf(argv, "--ntasks=%u", plan->size);
    /* With no hosts and no allocation, Slurm finds the nodes. */
    if (plan->source == PLAN_THIS_MACHINE) {
        if (plan->cyclic)
            argv_add(argv, "--distribution=cyclic");
        return 0;
    }
    if (has_even_slots(&plan->hosts) && placement_is_sorted_for_slurm(placement)) {
        argv_addf(argv, "--nodes=%zu", plan->hosts.count);
        buffer_add_text(&list, "--nodelist=");
        hosts_fold_for_slurm(&plan->hosts, &list);
        argv_add_buffer(argv, &list);
        argv_addf(argv, "--ntasks-per-node=%u", plan->hosts.items[0].slots);
        argv_addf(argv, "--distribution=%s", plan->cyclic ? "cyclic" : "block");
        return 0;
    }
    for (uint32_t rank = 0; rank < plan->size; rank++)
        buffer_format(&list, "%s\n", placement_host_of(placement, rank));
    const char *path = backend_command_add_file(command, "./rankenv.hosts", &list, error);
    if (!path)
        return -1;
    argv_addf(argv, "--nodelist=%s", path);
    argv_add(argv, "--distribution=arbitrary");
    return 0;
}

static int add_binding(const struct plan *plan, struct argv *argv, struct error *error)
{
    static const char *const units[] = {[PLAN_BIND_THREAD] = "threads",
                                        [PLAN_BIND_CORE] = "cores",
                                        [PLAN_BIND_NUMA] = "ldoms",
                                        [PLAN_BIND_SOCKET] = "sockets"};
    const struct plan_app *app = &plan->apps[0];
    if (app->binding == PLAN_BIND_NONE)
        return 0;
    argv_addf(argv, "--cpu-bind=%s", units[app->binding]);
    if (app->binding_width == 1)
        return 0;
    if (app->binding > PLAN_BIND_CORE)
        return error_set(error, "srun binds a rank to one socket or NUMA domain at most; "
                                "count in cores, or use --via native");
    argv_addf(argv, "--cpus-per-task=%u", app->binding_width);
    if (app->binding == PLAN_BIND_CORE)
        argv_add(argv, "--threads-per-core=1");
    return 0;
}

static int add_programs(const struct placement *placement, struct backend_command *command,
                        struct error *error)
{
    const struct plan *plan = placement->plan;
    struct argv *argv = &command->argv;
    if (plan->app_count == 1) {
        placement_add_program(placement, plan->apps, argv);
        return 0;
    }
    struct buffer lines = {0};
    uint32_t first = 0;
    for (size_t i = 0; i < plan->app_count; i++) {
        buffer_format(&lines, "%u-%u", first, first + plan->apps[i].size - 1);
        if (placement_write_program(placement, &plan->apps[i], &lines, error) < 0) {
            buffer_release(&lines);
            return -1;
        }
        buffer_add_char(&lines, '\n');
        first += plan->apps[i].size;
    }
    const char *path = backend_command_add_file(command, "./rankenv.programs", &lines, error);
    if (!path)
        return -1;
    argv_add(argv, "--multi-prog");
    argv_add(argv, path);
    return 0;
}

static int compose_srun(const struct placement *placement, struct backend_command *command,
                        struct error *error)
{
    struct argv *argv = &command->argv;
    const struct plan *plan = placement->plan;
    struct output_files files = placement->by_launcher;
    if (add_placement(placement, command, error) < 0)
        return -1;
    if (add_binding(plan, argv, error) < 0)
        return -1;
    argv_addf(argv, "--chdir=%s", plan->apps[0].folder);
    /* Make srun behave as the other launchers do: ranks get the caller's variables even under
     * sbatch --export=NONE, only rank 0 reads the input, and one rank's failure ends them all. */
    argv_add(argv, "--export=ALL");
    argv_add(argv, "--input=0");
    argv_add(argv, "--kill-on-bad-exit=1");
    if (plan->label)
        argv_add(argv, "--label");
    placement_add_pattern(argv, "--output", files.output, 't', 'N');
    if (!files.output || strcmp(files.output, files.error) != 0)
        placement_add_pattern(argv, "--error", files.error, 't', 'N');
    argv_add_all(argv, plan->launcher_args);
    return add_programs(placement, command, error);
}

/* In a job, the trial runs beside the job's other steps. Outside one, it takes the smallest job
 * there is, wherever Slurm likes, and only if that needs no queueing. */
static void adjust_trial(struct plan *plan)
{
    static char *in_job[] = {"--job-name=rankenv", "--overlap", "--whole", "--cpu-bind=none",
                             "--mpi=none",         "--quiet",   NULL};
    static char *outside_job[] = {"--job-name=rankenv", "--immediate=5", "--time=1", "--quiet",
                                  NULL};
    if (plan->source == PLAN_ALLOCATION) {
        plan->launcher_args = in_job;
        return;
    }
    plan->launcher_args = outside_job;
    plan->source = PLAN_THIS_MACHINE;
    plan->hosts.count = 1;
    plan->apps[0].size = 1;
    plan->size = 1;
}

const struct backend backend_srun = {
    .name = "srun",
    .program = "srun",
    .install_hint = "install Slurm's client (slurm-client) or load its module",
    .ignores_ssh_ports = true,
    .compose = compose_srun,
    .writes_files = backend_writes_any_files,
    .adjust_trial = adjust_trial,
};
