/* Ranks take the next free units in their order, whichever program they run, among the CPUs that
 * the step may use. Threads and cores run out; NUMA domains and sockets are shared. */
#include "daemon/step/ranks/binding.h"

#include <stdlib.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/ranks/claims.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

struct demand {
    Step__Binding unit;
    uint32_t width;
    Step__Binding spread;
};

struct pool {
    hwloc_bitmap_t taken;
    uint32_t turn; /* among the units that ranks are spread over */
};

/* The next that has a CPU in `within`, or NULL. */
static hwloc_obj_t next_unit(Step__Binding kind, hwloc_const_bitmap_t within, hwloc_obj_t unit)
{
    static const hwloc_obj_type_t types[] = {
        [STEP__BINDING__BIND_THREAD] = HWLOC_OBJ_PU,
        [STEP__BINDING__BIND_NUMA] = HWLOC_OBJ_NUMANODE,
        [STEP__BINDING__BIND_SOCKET] = HWLOC_OBJ_PACKAGE,
    };
    int depth = kind == STEP__BINDING__BIND_CORE
                    ? hwloc_get_type_or_below_depth(topology_get(), HWLOC_OBJ_CORE)
                    : hwloc_get_type_or_above_depth(topology_get(), types[kind]);
    while ((unit = hwloc_get_next_obj_by_depth(topology_get(), depth, unit)))
        if (hwloc_bitmap_intersects(unit->cpuset, within))
            break;
    return unit;
}

static uint32_t count_units(Step__Binding kind)
{
    uint32_t count = 0;
    for (hwloc_obj_t unit = NULL; (unit = next_unit(kind, topology_usable(), unit));)
        count++;
    return count;
}

/* Adds free units of `domain` to `cpus`, up to `wanted`, and returns how many. */
static uint32_t gather(const struct pool *pool, Step__Binding kind, hwloc_const_bitmap_t domain,
                       uint32_t wanted, hwloc_bitmap_t cpus)
{
    uint32_t count = 0;
    for (hwloc_obj_t unit = NULL;
         count < wanted && (unit = next_unit(kind, topology_usable(), unit));) {
        if (hwloc_bitmap_intersects(unit->cpuset, pool->taken) ||
            hwloc_bitmap_intersects(unit->cpuset, cpus) ||
            !hwloc_bitmap_intersects(unit->cpuset, domain))
            continue;
        hwloc_bitmap_or(cpus, cpus, unit->cpuset);
        count++;
    }
    return count;
}

/* From the first socket or NUMA domain with room, beginning with the one whose turn it is. */
static bool gather_in_turn(struct pool *pool, struct demand demand, hwloc_bitmap_t cpus)
{
    uint32_t domains = count_units(demand.spread);
    for (uint32_t tried = 0; tried < domains; tried++) {
        hwloc_obj_t domain = NULL;
        for (uint32_t left = pool->turn++ % domains + 1; left; left--)
            domain = next_unit(demand.spread, topology_usable(), domain);
        if (domain && gather(pool, demand.unit, domain->cpuset, demand.width, cpus) == demand.width)
            return true;
        hwloc_bitmap_zero(cpus);
    }
    return false;
}

/* False if too few are free, and some of `cpus` are another rank's as well. */
static bool take(struct pool *pool, struct demand demand, hwloc_bitmap_t cpus)
{
    uint32_t got = demand.width;
    if (!demand.spread || !gather_in_turn(pool, demand, cpus))
        got = gather(pool, demand.unit, topology_usable(), demand.width, cpus);
    if (got == demand.width) {
        hwloc_bitmap_or(pool->taken, pool->taken, cpus);
        return true;
    }
    hwloc_bitmap_t last = check_oom(hwloc_bitmap_dup(cpus));
    hwloc_bitmap_zero(pool->taken);
    gather(pool, demand.unit, topology_usable(), demand.width - got, cpus);
    hwloc_bitmap_andnot(pool->taken, cpus, last);
    hwloc_bitmap_free(last);
    return false;
}

/* What Slurm calls a CPU here, if it has confined the step to the job's and the ranks fit in them.
 * Otherwise the CPUs that we would choose might be another job's. */
static Step__Binding unit_of_slurm(const struct job *job)
{
    int64_t held = text_number(getenv("SLURM_CPUS_ON_NODE"), UINT32_MAX);
    int64_t needed = 0;
    for (uint32_t i = 0; i < job->rank_count; i++)
        needed += job->spec->apps[job->ranks[i].app]->cpus_per_rank;
    if (needed == 0 || needed > held || !topology_get())
        return STEP__BINDING__BIND_NONE;
    if (held == topology_usable_cpus())
        return STEP__BINDING__BIND_THREAD;
    return held == count_units(STEP__BINDING__BIND_CORE) ? STEP__BINDING__BIND_CORE
                                                         : STEP__BINDING__BIND_NONE;
}

static int refuse(const struct rank *rank, struct demand demand, struct error *error)
{
    static const char *const names[] = {"", "CPU", "core", "NUMA domain", "socket"};
    return error_set(
        error,
        "rank %u is to be bound to %u %s%s, but the %u there don't reach; bind to fewer, or "
        "add --oversubscribe",
        rank->number, demand.width, names[demand.unit], demand.width == 1 ? "" : "s",
        count_units(demand.unit));
}

static int bind_rank(struct rank *rank, struct demand demand, struct pool *pool,
                     struct error *error)
{
    if (!topology_get())
        return error_set(error, "hwloc can't find its CPUs, so ranks can't be bound");
    rank->cpus = check_oom(hwloc_bitmap_alloc());
    bool fits = take(pool, demand, rank->cpus);
    hwloc_bitmap_and(rank->cpus, rank->cpus, topology_usable());
    if (demand.unit > STEP__BINDING__BIND_CORE)
        fits = demand.width <= count_units(demand.unit);
    return fits || rank->job->spec->may_oversubscribe ? 0 : refuse(rank, demand, error);
}

/* Marks as taken the blocks of the job's CPUs that its other launches are using. If the rest are
 * too few it returns false, and the ranks are better left unbound. */
static bool skip_busy_blocks(struct job *job, struct pool *pool, Step__Binding unit)
{
    uint32_t width = job->spec->apps[job->ranks[0].app]->cpus_per_rank;
    struct pool seen = {.taken = check_oom(hwloc_bitmap_alloc())};
    hwloc_bitmap_t block = check_oom(hwloc_bitmap_alloc());
    uint32_t claimed = 0;
    for (uint32_t number = 0; claimed < job->rank_count; number++) {
        hwloc_bitmap_zero(block);
        if (gather(&seen, unit, topology_usable(), width, block) < width)
            break;
        hwloc_bitmap_or(seen.taken, seen.taken, block);
        if (claims_take(job, "cpus", number))
            claimed++;
        else
            hwloc_bitmap_or(pool->taken, pool->taken, block);
    }
    hwloc_bitmap_free(block);
    hwloc_bitmap_free(seen.taken);
    return claimed == job->rank_count;
}

static bool all_bind_as_slurm(const struct job *job)
{
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (!job->spec->apps[job->ranks[i].app]->binds_as_slurm)
            return false;
    return true;
}

int binding_assign(struct job *job, struct error *error)
{
    struct pool exclusive = {.taken = check_oom(hwloc_bitmap_alloc())};
    struct pool shared = {.taken = check_oom(hwloc_bitmap_alloc())};
    Step__Binding by_slurm = unit_of_slurm(job);
    if (by_slurm && all_bind_as_slurm(job) && !skip_busy_blocks(job, &exclusive, by_slurm))
        by_slurm = STEP__BINDING__BIND_NONE;
    int result = 0;
    for (struct rank *rank = job->ranks; result == 0 && rank < job->ranks + job->rank_count;
         rank++) {
        const Step__App *app = job->spec->apps[rank->app];
        struct demand demand = {app->binding, app->binding_width, app->spread};
        if (app->binds_as_slurm)
            demand = (struct demand){by_slurm, app->cpus_per_rank, app->spread};
        if (demand.unit != STEP__BINDING__BIND_NONE)
            result = bind_rank(
                rank, demand, demand.unit > STEP__BINDING__BIND_CORE ? &shared : &exclusive, error);
    }
    hwloc_bitmap_free(exclusive.taken);
    hwloc_bitmap_free(shared.taken);
    return result;
}
