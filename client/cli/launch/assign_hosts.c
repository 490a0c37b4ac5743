#include "client/cli/launch/assign_hosts.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/launch/node_options.h"
#include "client/cli/launch/slurm_job.h"
#include "proto/map/facts.h"
#include "proto/step/message.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include <inttypes.h>

static uint64_t ranks_after_rounds(const struct hosts *hosts, uint32_t rounds)
{
    uint64_t total = 0;
    for (size_t i = 0; i < hosts->count; i++)
        total += hosts->items[i].slots < rounds ? hosts->items[i].slots : rounds;
    return total;
}

static void fill_in_rounds(struct hosts *hosts, uint32_t size)
{
    uint32_t whole = 0;
    for (uint32_t step = FACTS_MAX_RANKS; step; step /= 2)
        if (ranks_after_rounds(hosts, whole + step) <= size)
            whole += step;
    uint64_t left = size - ranks_after_rounds(hosts, whole);
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i].slots > whole) {
            hosts->items[i].slots = whole + (left > 0);
            left -= left > 0;
        }
    }
}

static void fill_in_order(struct hosts *hosts, uint32_t size)
{
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i].slots > size)
            hosts->items[i].slots = size;
        size -= hosts->items[i].slots;
    }
}

static void spread(struct hosts *hosts, uint64_t more)
{
    for (size_t i = 0; i < hosts->count; i++)
        hosts->items[i].slots += (uint32_t)(more / hosts->count + (i < more % hosts->count));
}

/* Deals ranks out over the spare slots, one to each host in turn. Returns how many are left. */
static uint64_t fill_spare_slots(struct hosts *hosts, uint64_t more)
{
    struct hosts spare = {.items = xcalloc(hosts->count, sizeof *spare.items),
                          .count = hosts->count};
    for (size_t i = 0; i < hosts->count; i++)
        spare.items[i].slots = hosts->items[i].spare_slots;
    fill_in_rounds(&spare, (uint32_t)more);
    for (size_t i = 0; i < hosts->count; i++) {
        hosts->items[i].slots += spare.items[i].slots;
        more -= spare.items[i].slots;
    }
    free(spare.items);
    return more;
}

int64_t distribute_ranks(struct hosts *hosts, struct distribution deal, struct error *error)
{
    bool has_slots = deal.per_host > 0;
    uint64_t slots = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        uint32_t *own = &hosts->items[i].slots;
        has_slots |= *own > 0;
        *own = deal.per_host ? deal.per_host : *own + !*own;
        slots += *own;
    }
    uint64_t size = deal.size ? deal.size : slots;
    if (size > FACTS_MAX_RANKS)
        return error_set(error, "%" PRIu64 " ranks are over the limit of 16,777,216", size);
    if (size > slots && !deal.per_host)
        slots = size - fill_spare_slots(hosts, size - slots);
    if (size > slots && has_slots && !deal.may_overflow)
        return error_set(error,
                         "%" PRIu64 " ranks don't fit in the hosts' %" PRIu64
                         " slots; give more slots, or add --oversubscribe",
                         size, slots);
    if (size >= slots)
        spread(hosts, size - slots);
    else if (deal.cyclic || deal.even)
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

static bool has_own_hosts(const struct app_hosts *wishes, size_t app)
{
    return app > 0 && wishes[app].hosts.count > 0;
}

static int count_shared_ranks(const struct plan *plan, struct app_hosts *wishes,
                              struct error *error)
{
    size_t sharers = 0;
    for (size_t i = 0; i < plan->app_count; i++)
        sharers += !has_own_hosts(wishes, i);
    for (size_t i = 0; i < plan->app_count; i++) {
        if (has_own_hosts(wishes, i))
            continue;
        if (sharers > 1 && plan->apps[i].size == 0)
            return error_set(error, "%s has no -n; with several programs, each needs one",
                             plan->apps[i].argv[0]);
        if (i > 0 && (wishes[i].deal.per_host || wishes[i].deal.cyclic))
            return error_set(
                error, "%s shares the first program's hosts, and so its placement; give it -H",
                plan->apps[i].argv[0]);
        wishes[0].deal.size += plan->apps[i].size;
        if (wishes[0].deal.size > FACTS_MAX_RANKS)
            return error_set(error, "the programs have over the limit of 16,777,216 ranks");
    }
    return 0;
}

/* Where the command line is silent, ranks are counted and placed as the job's srun would. */
static int follow_slurm_job(struct plan *plan, struct app_hosts *wish, const struct hosts *nodes,
                            struct error *error)
{
    if (slurm_job_enclosing_tasks() > 1 && nodes->count > 1) {
        error_set(error, "this is one of %u tasks, and each would put its ranks on the same nodes",
                  slurm_job_enclosing_tasks());
        return error_set_hint(error, "add -H localhost for this task's share, or name the hosts");
    }
    if (!wish->deal.size && !wish->deal.per_host) {
        wish->deal.size = slurm_job_tasks();
        wish->deal.even = true;
    }
    if (wish->names_placement)
        return 0;
    const char *distribution = slurm_job_distribution(&plan->arena);
    if (text_is_one_of(distribution, (const char *[]){"plane", "arbitrary", NULL})) {
        error_set(error, "launch can't place ranks by the job's --distribution=%s", distribution);
        return error_set_hint(error, "give --placement or -H, or use rankenv RULES srun");
    }
    wish->deal.cyclic = strcmp(distribution, "cyclic") == 0;
    return 0;
}

/* A task's launch on its own node must keep to the CPUs and GPUs that Slurm gave that task. */
static bool stays_in_task(const struct plan *plan)
{
    if (!slurm_job_enclosing_tasks() || plan->node_options.starter || plan->hosts.count > 1)
        return false;
    const char *host = plan->hosts.items[0].name;
    const char *node_name = getenv("SLURMD_NODENAME");
    return hosts_is_this_machine(host) || (node_name && strcmp(host, node_name) == 0);
}

/* Returns how many ranks the hosts get, or -1. */
static int64_t deal_hosts(struct plan *plan, struct app_hosts *wish, struct hosts *dealt,
                          struct error *error)
{
    int allocated = node_options_take_hosts(&plan->node_options, &wish->hosts, dealt, error);
    if (allocated < 0)
        return -1;
    if (allocated)
        plan->source = PLAN_ALLOCATION;
    if (allocated && follow_slurm_job(plan, wish, dealt, error) < 0)
        return -1;
    for (size_t i = 0; i < dealt->count; i++)
        if (hosts_add(&plan->slots, dealt->items[i].name,
                      wish->deal.per_host ? wish->deal.per_host : dealt->items[i].slots, error) < 0)
            return -1;
    /* An allocation's counts are only a default: salloc -N4 says one task for each whole node. */
    wish->deal.may_overflow = plan->may_oversubscribe || (allocated && !wish->deal.per_host);
    return distribute_ranks(dealt, wish->deal, error);
}

struct merger {
    struct plan *plan;
    struct table nodes; /* each host's place in the plan, from 1 */
    struct buffer runs;
};

static int add_rank(struct merger *merger, const char *host, struct error *error)
{
    struct hosts *hosts = &merger->plan->hosts;
    uintptr_t place = (uintptr_t)table_get(&merger->nodes, host);
    if (!place) {
        if (hosts_add(hosts, host, 0, error) < 0)
            return -1;
        place = hosts->count;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the list moves as it grows
        check_oom_status(table_put(&merger->nodes, hosts->items[place - 1].name, (void *)place));
    }
    if (++hosts->items[place - 1].slots > STEP_MAX_LOCAL_RANKS)
        return error_set(error, "the ranks on %s are over the limit of 65,535 for one host", host);
    if (++merger->plan->size > FACTS_MAX_RANKS)
        return error_set(error, "the programs have over the limit of 16,777,216 ranks");
    uint32_t *last =
        merger->runs.size ? (uint32_t *)(void *)(merger->runs.data + merger->runs.size) - 2 : NULL;
    if (last && last[0] == place - 1)
        last[1]++;
    else
        check_oom_status(
            buffer_append(&merger->runs, (uint32_t[]){(uint32_t)place - 1, 1}, 2 * sizeof *last));
    return 0;
}

/* Adds `count` of the ranks that `dealt` has, from the one numbered `first` among them. */
static int add_ranks(struct merger *merger, const struct hosts *dealt, bool cyclic, uint32_t first,
                     uint32_t count, struct error *error)
{
    struct layout layout = plan_layout(&(struct plan){.hosts = *dealt, .cyclic = cyclic});
    int result = 0;
    for (uint32_t i = 0; result == 0 && i < count; i++)
        result = add_rank(merger, dealt->items[layout.node_of[first + i]].name, error);
    layout_release(&layout);
    return result;
}

static int add_own_ranks(struct merger *merger, struct app_hosts *wish, struct plan_app *app,
                         struct error *error)
{
    struct hosts own = {0};
    wish->deal.size = app->size;
    int64_t size = deal_hosts(merger->plan, wish, &own, error);
    app->size = size < 0 ? 0 : (uint32_t)size;
    int result = size < 0 ? -1 : add_ranks(merger, &own, wish->deal.cyclic, 0, app->size, error);
    hosts_release(&own);
    return result;
}

static int merge_programs(struct plan *plan, struct app_hosts *wishes, const struct hosts *shared,
                          struct error *error)
{
    struct merger merger = {.plan = plan};
    uint32_t next_shared = 0;
    int result = 0;
    for (size_t i = 0; result == 0 && i < plan->app_count; i++) {
        struct plan_app *app = &plan->apps[i];
        if (has_own_hosts(wishes, i)) {
            result = add_own_ranks(&merger, &wishes[i], app, error);
        } else {
            result =
                add_ranks(&merger, shared, wishes[0].deal.cyclic, next_shared, app->size, error);
            next_shared += app->size;
        }
    }
    plan->source = PLAN_NAMED_HOSTS;
    plan->run_count = merger.runs.size / (2 * sizeof *plan->runs);
    plan->runs = (uint32_t *)(void *)buffer_take(&merger.runs);
    /* One run for each host is what blocks are. */
    if (plan->run_count == plan->hosts.count)
        plan->run_count = 0;
    table_release(&merger.nodes);
    return result < 0 ? -1 : hosts_merge(&plan->slots, error);
}

int assign_hosts(struct plan *plan, struct app_hosts *wishes, struct error *error)
{
    struct hosts shared = {0};
    bool is_mixed = false;
    for (size_t i = 0; i < plan->app_count; i++)
        is_mixed |= has_own_hosts(wishes, i);
    plan->source = wishes[0].hosts.count ? PLAN_NAMED_HOSTS : PLAN_THIS_MACHINE;
    int64_t size =
        count_shared_ranks(plan, wishes, error) < 0 ? -1 : deal_hosts(plan, wishes, &shared, error);
    if (size > 0 && plan->apps[0].size == 0)
        plan->apps[0].size = (uint32_t)size;
    if (size > 0 && !is_mixed) {
        plan->hosts = shared;
        plan->size = (uint32_t)size;
        plan->cyclic = wishes[0].deal.cyclic;
        plan->node_options.stays_in_task = stays_in_task(plan);
        return 0;
    }
    int result = size < 0 ? -1 : merge_programs(plan, wishes, &shared, error);
    hosts_release(&shared);
    if (result == 0)
        plan->node_options.stays_in_task = stays_in_task(plan);
    return result;
}
