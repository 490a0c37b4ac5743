/* There are two stages. First each list of hosts has its slots turned into counts of ranks. If
 * several programs have lists of their own, those are then merged rank by rank into one list of
 * hosts and the runs of layout.h. */
#include "client/cli/launch/assign_hosts.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/launch/node_options.h"
#include "client/cli/launch/slurm_job.h"
#include "proto/map/facts.h"
#include "proto/step/message.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* In a round, each host that still has a free slot gets one rank. */
static uint64_t ranks_after_rounds(const struct hosts *hosts, uint32_t rounds)
{
    uint64_t total = 0;
    for (size_t i = 0; i < hosts->count; i++)
        total += hosts->items[i].slots < rounds ? hosts->items[i].slots : rounds;
    return total;
}

/* Cuts each host's slots down to what it gets if `size` ranks are handed out in rounds. */
static void fill_in_rounds(struct hosts *hosts, uint32_t size)
{
    /* A binary search finds the number of whole rounds. */
    uint32_t rounds = 0;
    for (uint32_t step = FACTS_MAX_RANKS; step; step /= 2)
        if (ranks_after_rounds(hosts, rounds + step) <= size)
            rounds += step;

    uint64_t left = size - ranks_after_rounds(hosts, rounds);
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i].slots <= rounds)
            continue;
        hosts->items[i].slots = rounds;
        if (left > 0) {
            hosts->items[i].slots++;
            left--;
        }
    }
}

/* The same if each host is filled before the next. */
static void fill_in_order(struct hosts *hosts, uint32_t size)
{
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i].slots > size)
            hosts->items[i].slots = size;
        size -= hosts->items[i].slots;
    }
}

static void add_evenly(struct hosts *hosts, uint64_t extra)
{
    for (size_t i = 0; i < hosts->count; i++) {
        hosts->items[i].slots += (uint32_t)(extra / hosts->count);
        if (i < extra % hosts->count)
            hosts->items[i].slots++;
    }
}

/* Adds up to `wanted` of the hosts' spare slots to their slots, in rounds. Returns how many. */
static uint64_t use_spare_slots(struct hosts *hosts, uint64_t wanted)
{
    struct hosts spare = {.items = xcalloc(hosts->count, sizeof *spare.items),
                          .count = hosts->count};
    for (size_t i = 0; i < hosts->count; i++)
        spare.items[i].slots = hosts->items[i].spare_slots;
    fill_in_rounds(&spare, (uint32_t)wanted);
    uint64_t used = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        hosts->items[i].slots += spare.items[i].slots;
        used += spare.items[i].slots;
    }
    free(spare.items);
    return used;
}

/* Turns each host's slots into its number of ranks, and drops the hosts that get none. If no host
 * has slots, the ranks are spread evenly. Returns how many there are, or -1. */
static int64_t distribute_ranks(struct hosts *hosts, const struct distribution *distribution,
                                struct error *error)
{
    bool has_slots = false;
    uint64_t slots = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        struct host *host = &hosts->items[i];
        if (distribution->per_host)
            host->slots = distribution->per_host;
        if (host->slots)
            has_slots = true;
        else
            host->slots = 1;
        slots += host->slots;
    }

    uint64_t size = distribution->size ? distribution->size : slots;
    if (size > FACTS_MAX_RANKS)
        return error_set(error, "%" PRIu64 " ranks are over the limit of 16,777,216", size);
    if (size > slots && !distribution->per_host)
        slots += use_spare_slots(hosts, size - slots);
    if (size > slots && has_slots && !distribution->may_overflow) {
        error_set(error, "%" PRIu64 " ranks don't fit in the hosts' %" PRIu64 " slots", size,
                  slots);
        return error_set_hint(error, "give more slots, or add --oversubscribe");
    }
    if (size >= slots)
        add_evenly(hosts, size - slots);
    else if (distribution->cyclic || distribution->even)
        fill_in_rounds(hosts, (uint32_t)size);
    else
        fill_in_order(hosts, (uint32_t)size);

    while (hosts->items[hosts->count - 1].slots == 0)
        hosts->count--;
    for (size_t i = 0; i < hosts->count; i++)
        if (hosts->items[i].slots > STEP_MAX_LOCAL_RANKS)
            return error_set(error, "%u ranks on %s are over the limit of 65,535 for one host",
                             hosts->items[i].slots, hosts->items[i].name);
    return (int64_t)size;
}

/* Returns the size of the Slurm step or Flux job of which this process is a task, or 0. */
static uint32_t count_enclosing_tasks(void)
{
    if (*slurm_job_id() || !getenv("FLUX_JOB_ID"))
        return slurm_job_enclosing_tasks();
    int64_t tasks = text_number(getenv("FLUX_JOB_SIZE"), FACTS_MAX_RANKS);
    return tasks < 0 ? 0 : (uint32_t)tasks;
}

/* Where the command line is silent, ranks are counted and placed as the job's srun would. */
static int follow_slurm_job(struct plan *plan, struct host_request *request,
                            const struct hosts *nodes, struct error *error)
{
    struct distribution *distribution = &request->distribution;
    if (count_enclosing_tasks() > 1 && nodes->count > 1) {
        error_set(error, "this is one of %u tasks, and each would put its ranks on the same nodes",
                  count_enclosing_tasks());
        return error_set_hint(error, "add -H localhost for this task's share, or name the hosts");
    }
    if (!distribution->size && !distribution->per_host) {
        distribution->size = slurm_job_tasks();
        distribution->even = true;
    }
    if (request->names_placement)
        return 0;
    const char *method = slurm_job_distribution(&plan->arena);
    if (text_is_one_of(method, (const char *[]){"plane", "arbitrary", NULL})) {
        error_set(error, "launch can't place ranks by the job's --distribution=%s", method);
        return error_set_hint(error, "give --placement or -H, or use rankenv RULES srun");
    }
    distribution->cyclic = strcmp(method, "cyclic") == 0;
    return 0;
}

/* Gives `hosts` the request's hosts or the default ones, each with its number of ranks as `slots`.
 * Returns how many ranks that is, or -1. */
static int64_t resolve_request(struct plan *plan, struct host_request *request, struct hosts *hosts,
                               struct error *error)
{
    struct distribution *distribution = &request->distribution;
    int is_allocation = node_options_take_hosts(&plan->node_options, &request->hosts, hosts, error);
    if (is_allocation < 0)
        return -1;
    if (is_allocation) {
        plan->source = PLAN_ALLOCATION;
        if (follow_slurm_job(plan, request, hosts, error) < 0)
            return -1;
    }
    for (size_t i = 0; i < hosts->count; i++) {
        uint32_t slots = distribution->per_host ? distribution->per_host : hosts->items[i].slots;
        if (hosts_add(&plan->slots, hosts->items[i].name, slots, error) < 0)
            return -1;
    }
    /* An allocation's counts are only a default: salloc -N4 says one task for each whole node. */
    distribution->may_overflow =
        plan->may_oversubscribe || (is_allocation && !distribution->per_host);
    return distribute_ranks(hosts, distribution, error);
}

static bool has_own_hosts(const struct host_request *requests, size_t app)
{
    return app > 0 && requests[app].hosts.count > 0;
}

static size_t count_sharing_apps(const struct plan *plan, const struct host_request *requests)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->app_count; i++)
        if (!has_own_hosts(requests, i))
            count++;
    return count;
}

/* Makes the first request ask for the ranks of all the programs that share its hosts. */
static int sum_shared_ranks(const struct plan *plan, struct host_request *requests,
                            struct error *error)
{
    size_t sharing_apps = count_sharing_apps(plan, requests);
    for (size_t i = 0; i < plan->app_count; i++) {
        const struct plan_app *app = &plan->apps[i];
        if (has_own_hosts(requests, i))
            continue;
        if (sharing_apps > 1 && app->size == 0)
            return error_set(error, "%s has no -n; with several programs, each needs one",
                             app->argv[0]);
        if (i > 0 && (requests[i].distribution.per_host || requests[i].distribution.cyclic))
            return error_set(
                error, "%s shares the first program's hosts, and so its placement; give it -H",
                app->argv[0]);
        requests[0].distribution.size += app->size;
        if (requests[0].distribution.size > FACTS_MAX_RANKS)
            return error_set(error, "the programs have over the limit of 16,777,216 ranks");
    }
    return 0;
}

/* One of the pairs in the plan's `runs`. */
struct rank_run {
    uint32_t node;
    uint32_t count;
};

struct host_merge {
    struct plan *plan;
    struct table nodes; /* 1 + each host's index in the plan, since the list moves as it grows */
    struct buffer runs; /* of struct rank_run */
};

/* Returns the host's index in the plan, after adding it if it is new, or -1. */
static int64_t find_or_add_node(struct host_merge *merge, const char *host, struct error *error)
{
    struct hosts *hosts = &merge->plan->hosts;
    uintptr_t number = (uintptr_t)table_get(&merge->nodes, host);
    if (number)
        return (int64_t)number - 1;
    if (hosts_add(hosts, host, 0, error) < 0)
        return -1;
    number = hosts->count;
    check_oom_status(table_put(&merge->nodes, hosts->items[number - 1].name, (void *)number));
    return (int64_t)number - 1;
}

static void extend_runs(struct buffer *runs, uint32_t node)
{
    struct rank_run *all = (void *)runs->data;
    size_t count = runs->size / sizeof *all;
    if (count > 0 && all[count - 1].node == node)
        all[count - 1].count++;
    else
        check_oom_status(buffer_append(runs, &(struct rank_run){node, 1}, sizeof *all));
}

static int add_rank(struct host_merge *merge, const char *host, struct error *error)
{
    struct plan *plan = merge->plan;
    int64_t node = find_or_add_node(merge, host, error);
    if (node < 0)
        return -1;
    plan->hosts.items[node].slots++;
    plan->size++;
    if (plan->hosts.items[node].slots > STEP_MAX_LOCAL_RANKS)
        return error_set(error, "the ranks on %s are over the limit of 65,535 for one host", host);
    if (plan->size > FACTS_MAX_RANKS)
        return error_set(error, "the programs have over the limit of 16,777,216 ranks");
    extend_runs(&merge->runs, (uint32_t)node);
    return 0;
}

/* Adds `count` of the ranks that `hosts` have, from the one numbered `first` among them. */
static int add_ranks(struct host_merge *merge, const struct hosts *hosts, bool cyclic,
                     uint32_t first, uint32_t count, struct error *error)
{
    struct layout layout = plan_layout(&(struct plan){.hosts = *hosts, .cyclic = cyclic});
    int result = 0;
    for (uint32_t rank = first; rank < first + count; rank++) {
        result = add_rank(merge, hosts->items[layout.node_of[rank]].name, error);
        if (result < 0)
            break;
    }
    layout_release(&layout);
    return result;
}

static int add_app_on_own_hosts(struct host_merge *merge, struct host_request *request,
                                struct plan_app *app, struct error *error)
{
    struct hosts own = {0};
    int result = -1;
    request->distribution.size = app->size;
    int64_t size = resolve_request(merge->plan, request, &own, error);
    if (size >= 0) {
        app->size = (uint32_t)size;
        result = add_ranks(merge, &own, request->distribution.cyclic, 0, app->size, error);
    }
    hosts_release(&own);
    return result;
}

static void take_runs(struct host_merge *merge)
{
    struct plan *plan = merge->plan;
    plan->run_count = merge->runs.size / sizeof(struct rank_run);
    plan->runs = (uint32_t *)(void *)buffer_take(&merge->runs);
    /* One run for each host is the same as a placement in blocks. */
    if (plan->run_count == plan->hosts.count)
        plan->run_count = 0;
}

static int merge_apps(struct plan *plan, struct host_request *requests, const struct hosts *shared,
                      struct error *error)
{
    struct host_merge merge = {.plan = plan};
    uint32_t next_shared = 0;
    int result = -1;
    for (size_t i = 0; i < plan->app_count; i++) {
        struct plan_app *app = &plan->apps[i];
        if (has_own_hosts(requests, i)) {
            if (add_app_on_own_hosts(&merge, &requests[i], app, error) < 0)
                goto out;
            continue;
        }
        bool cyclic = requests[0].distribution.cyclic;
        if (add_ranks(&merge, shared, cyclic, next_shared, app->size, error) < 0)
            goto out;
        next_shared += app->size;
    }
    plan->source = PLAN_NAMED_HOSTS;
    take_runs(&merge);
    result = hosts_merge(&plan->slots, error);
out:
    buffer_release(&merge.runs);
    table_release(&merge.nodes);
    return result;
}

/* A task's launch on its own node must keep to the CPUs and GPUs that the task was given. */
static bool stays_in_task(const struct plan *plan)
{
    if (!count_enclosing_tasks() || plan->node_options.starter || plan->hosts.count > 1)
        return false;
    const char *host = plan->hosts.items[0].name;
    const char *node_name = getenv("SLURMD_NODENAME");
    return hosts_is_this_machine(host) || (node_name && strcmp(host, node_name) == 0);
}

int assign_ranks(struct plan *plan, const char *const *host_of_rank, size_t count,
                 struct error *error)
{
    struct host_merge merge = {.plan = plan};
    int result = 0;
    for (size_t rank = 0; rank < count && result == 0; rank++)
        result = add_rank(&merge, host_of_rank[rank], error);
    take_runs(&merge);
    table_release(&merge.nodes);
    plan->node_options.stays_in_task = result == 0 && stays_in_task(plan);
    return result;
}

static uint32_t count_own_cpus(void)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        return (uint32_t)CPU_COUNT(&cpus);
    return (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
}

/* A host that was named with no count has one slot, and this machine, if none was named, has one
 * for each CPU. No host has fewer than it has ranks. */
struct hosts assign_universe(const struct plan *plan)
{
    struct hosts universe = {0};
    struct table used = {0};
    struct error ignored;
    uint32_t usual = plan->source == PLAN_THIS_MACHINE ? count_own_cpus() : 1;
    for (size_t i = 0; i < plan->hosts.count; i++)
        check_oom_status(table_put(&used, plan->hosts.items[i].name, &plan->hosts.items[i]));
    for (size_t i = 0; i < plan->slots.count; i++) {
        const struct host *offered = &plan->slots.items[i];
        const struct host *ranks = table_get(&used, offered->name);
        uint32_t slots = MAX(offered->slots ? offered->slots : usual, ranks ? ranks->slots : 0);
        check_oom_status(hosts_add(&universe, offered->name, slots, &ignored));
    }
    table_release(&used);
    return universe;
}

int assign_hosts(struct plan *plan, struct host_request *requests, struct error *error)
{
    struct hosts shared = {0};
    int result = -1;
    plan->source = requests[0].hosts.count ? PLAN_NAMED_HOSTS : PLAN_THIS_MACHINE;
    if (sum_shared_ranks(plan, requests, error) < 0)
        goto out;
    int64_t size = resolve_request(plan, &requests[0], &shared, error);
    if (size < 0)
        goto out;
    if (plan->apps[0].size == 0)
        plan->apps[0].size = (uint32_t)size;

    if (count_sharing_apps(plan, requests) == plan->app_count) {
        plan->hosts = shared;
        shared = (struct hosts){0};
        plan->size = (uint32_t)size;
        plan->cyclic = requests[0].distribution.cyclic;
    } else if (merge_apps(plan, requests, &shared, error) < 0) {
        goto out;
    }
    plan->node_options.stays_in_task = stays_in_task(plan);
    result = 0;
out:
    hosts_release(&shared);
    return result;
}
