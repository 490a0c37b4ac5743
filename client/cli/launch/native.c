/* The stages are: gather the maps, connect the tree of steps, write the plan and this process's
 * state into a Job, and run it. A dry run goes as far as asking the nodes for each rank's CPUs. */
#include "client/cli/launch/native.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/launch/console.h"
#include "client/cli/launch/daemons.h"
#include "client/cli/launch/job_maps.h"
#include "client/cli/launch/node_options.h"
#include "client/cli/launch/session_loop.h"
#include "client/cli/launch/slurm_job.h"
#include "proto/hosts/flux_allocation.h"
#include "proto/hosts/rank_list.h"
#include "proto/step/output_pattern.h"
#include "proto/util/program.h"
#include "proto/util/rlimits.h"
#include "proto/util/text.h"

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
}

/* Whether standard input is anything but /dev/null. */
static bool has_input(void)
{
    struct stat input;
    struct stat null_device;
    if (fstat(STDIN_FILENO, &input) < 0)
        return false;
    if (!S_ISCHR(input.st_mode) || stat("/dev/null", &null_device) < 0)
        return true;
    return input.st_rdev != null_device.st_rdev;
}

/* A file for each rank is written on its node, so the pattern goes into `node_pattern`. One file
 * for all is written here, in whole lines, so it is opened as `fd`. */
static int redirect_stream(const char *pattern, char **node_pattern, int *fd, struct error *error)
{
    if (!pattern)
        return 0;
    if (output_pattern_check(pattern, error) > 0) {
        *node_pattern = (char *)pattern;
        return 0;
    }
    *fd = output_pattern_open(pattern, 0, "", error);
    return *fd < 0 ? -1 : 0;
}

/* Whether rank 0 gets a terminal that stands for ours. Keys then pass through as they are typed, so
 * it isn't done unasked for another host that the user named. */
static bool is_interactive(const struct plan *plan)
{
    if (plan->pty)
        return true;
    if (plan->size != 1 || plan->label || plan->no_stdin || plan->apps[0].error)
        return false;
    if (plan->source == PLAN_NAMED_HOSTS && !hosts_is_this_machine(plan->hosts.items[0].name))
        return false;
    return console_is_ours();
}

static int connect_streams(Step__Job *job, const struct plan *plan, struct lines_target *targets,
                           struct error *error)
{
    bool is_on_terminal = isatty(STDOUT_FILENO);
    job->is_interactive = is_interactive(plan);
    job->has_input = !plan->no_stdin && (job->is_interactive || has_input());
    for (size_t i = 0; i < plan->app_count; i++) {
        const struct plan_app *app = &plan->apps[i];
        Step__App *sent = job->apps[i];
        sent->has_terminal = plan->unbuffered || (is_on_terminal && !app->output);
        if (redirect_stream(app->output, &sent->output_pattern, &targets[i].fds[0], error) < 0)
            return -1;
        if (redirect_stream(app->error, &sent->error_pattern, &targets[i].fds[1], error) < 0)
            return -1;
    }
    return 0;
}

/* At first every program writes to our own output and errors. */
static struct lines_target *create_targets(const struct plan *plan, struct arena *arena)
{
    struct lines_target *targets = check_oom(arena_alloc(arena, plan->app_count * sizeof *targets));
    uint32_t first_rank = 0;
    for (size_t i = 0; i < plan->app_count; i++) {
        targets[i] = (struct lines_target){{STDOUT_FILENO, STDERR_FILENO}, first_rank};
        first_rank += plan->apps[i].size;
    }
    return targets;
}

/* Returns the job's exit status, or -1 if it could not be started. */
static int run_job(const struct plan *plan, struct job_maps *maps, struct root *root,
                   struct error *error)
{
    struct arena *arena = &maps->arena;
    Step__Job job = STEP__JOB__INIT;
    Step__Size size;
    job.head_node = root->layout.head_node;
    job.port = root->port;
    job.root_addr = root->address;
    job.idle_timeout_ms = node_options_running_idle_timeout_ms(&plan->node_options);
    job.size = console_get_size(&size) ? &size : NULL;
    job_maps_describe(maps, &job);
    describe_ranks(&job, plan, arena);
    describe_resources(&job, plan, arena);
    describe_process(&job, maps->env, arena);

    struct lines_target *targets = create_targets(plan, arena);
    if (!plan->dry_run && connect_streams(&job, plan, targets, error) < 0)
        return -1;
    return session_loop_run(&(struct session_loop_options){
        .plan = plan,
        .root = root,
        .job = &job,
        .targets = targets,
        .on_started = job_maps_on_started,
        .on_examined = job_maps_on_examined,
        .arg = maps,
    });
}

/* Returns as run_job does. A dry run succeeds even if the nodes can't be reached. */
static int connect_and_run(const struct plan *plan, struct job_maps *maps, struct error *error)
{
    struct root root;
    struct root_request request = {
        .hosts = &plan->hosts,
        .node_options = &plan->node_options,
        .wants_port = maps->needs & MAP_NEEDS_PORT,
        .wants_address = maps->needs & MAP_NEEDS_ROOT_ADDR,
        .verbose = plan->verbose,
    };
    int status = -1;
    if (root_open(&root, &request, error) == 0) {
        status = run_job(plan, maps, &root, error);
    } else if (plan->dry_run) {
        printf("# CPUs and GPUs are unknown: %s\n", error->text);
        status = 0;
    }
    root_close(&root);
    return status;
}

static void print_hosts(const struct plan *plan)
{
    uint32_t *ranks = plan_ranks_by_host(plan);
    size_t first = 0;
    for (size_t i = 0; i < plan->hosts.count; i++) {
        const struct host *host = &plan->hosts.items[i];
        struct buffer folded = {0};
        rank_list_fold(ranks + first, host->slots, &folded);
        printf("# %s: rank%s %s\n", host->name, host->slots > 1 ? "s" : "", buffer_text(&folded));
        buffer_release(&folded);
        first += host->slots;
    }
    free(ranks);
}

static void print_plan(const struct plan *plan)
{
    printf("# native launch of %u rank%s\n", plan->size, plan->size > 1 ? "s" : "");
    print_hosts(plan);
    for (size_t i = 0; i < plan->app_count; i++) {
        struct buffer command = {0};
        for (char **word = plan->apps[i].argv; *word; word++) {
            text_shell_quote(&command, *word);
            buffer_add_char(&command, ' ');
        }
        printf("%s # %u rank%s\n", buffer_text(&command), plan->apps[i].size,
               plan->apps[i].size > 1 ? "s" : "");
        buffer_release(&command);
    }
    fflush(stdout);
}

int native_launch(const struct plan *plan)
{
    struct error error;
    if (node_options_check_job(&plan->node_options, &error) < 0)
        return log_error("%s", error.text);
    if (plan->dry_run)
        print_plan(plan);

    struct job_maps maps;
    int status = -1;
    if (job_maps_gather(&maps, plan, &error) == 0)
        status = connect_and_run(plan, &maps, &error);
    if (status == 0)
        status = job_maps_withdraw(&maps, &error);
    job_maps_release(&maps);
    return status < 0 ? log_error("%s", error.text) : status;
}

bool native_is_warm(const struct plan *plan)
{
    struct daemons daemons = {0};
    struct hosts missing = {0};
    struct error ignored;
    bool is_warm = false;
    if (!daemons_are_up(&daemons))
        goto out;
    uint32_t head_node = root_head_node(&plan->hosts, &plan->node_options);
    if (daemons_list_missing(&daemons, &plan->hosts, head_node, &missing, &ignored) < 0)
        goto out;
    is_warm = missing.count == 0;
out:
    hosts_release(&missing);
    daemons_release(&daemons);
    return is_warm;
}
