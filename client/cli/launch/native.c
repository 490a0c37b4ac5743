/* The stages are: gather the maps, connect the tree of steps, write the plan and this process's
 * state into a Job, and run it. A dry run goes as far as asking the nodes for each rank's CPUs. */
#include "client/cli/launch/native.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/launch/assign_hosts.h"
#include "client/cli/launch/console.h"
#include "client/cli/launch/daemons.h"
#include "client/cli/launch/node_options.h"
#include "client/cli/launch/session_loop.h"
#include "proto/hosts/rank_list.h"
#include "proto/step/output_pattern.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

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

static uint32_t count_slots(const struct plan *plan)
{
    struct hosts universe = assign_universe(plan);
    uint64_t slots = 0;
    for (size_t i = 0; i < universe.count; i++)
        slots += universe.items[i].slots;
    hosts_release(&universe);
    return slots < INT32_MAX ? (uint32_t)slots : INT32_MAX;
}

/* Returns the job's exit status, or -1 if it could not be started. */
static int run_job(struct launch_job *job, struct error *error)
{
    const struct plan *plan = job->plan;
    launch_job_describe(job, NULL, 0);
    job->spec.universe = count_slots(plan);
    job->maps.warns_at_end = job->spec.universe > plan->size && plan->source == PLAN_NAMED_HOSTS;
    struct lines_target *targets = create_targets(plan, &job->maps.arena);
    if (!plan->dry_run && connect_streams(&job->spec, plan, targets, error) < 0)
        return -1;
    int status = session_loop_run(job, targets);
    job_maps_on_end(&job->maps);
    return status;
}

/* Returns as run_job does. A dry run succeeds even if the nodes can't be reached. */
static int connect_and_run(struct launch_job *job, struct error *error)
{
    const struct plan *plan = job->plan;
    struct root_request request = {
        .hosts = &plan->hosts,
        .node_options = &plan->node_options,
        .wants_port = job->maps.needs & MAP_NEEDS_PORT,
        .wants_address = job->maps.needs & MAP_NEEDS_ROOT_ADDR,
        .verbose = plan->verbose,
    };
    int status = -1;
    if (root_open(&job->root, &request, error) == 0) {
        status = run_job(job, error);
    } else if (plan->dry_run) {
        printf("# CPUs and GPUs are unknown: %s\n", error->text);
        status = 0;
    }
    root_close(&job->root);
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

    struct launch_job job = {.plan = plan};
    int status = -1;
    if (job_maps_gather(&job.maps, plan, &error) == 0)
        status = connect_and_run(&job, &error);
    if (status == 0)
        status = job_maps_withdraw(&job.maps, &error);
    launch_job_release(&job);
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
