/* A unit is a hardware thread, a core, a NUMA domain or a socket. Ranks take the next free units in
 * their order, whichever program they run, among the CPUs that the step may use. Threads and cores
 * run out, but NUMA domains and sockets are shared. */
#include "daemon/step/ranks/binding.h"

#include <stdlib.h>

#include "daemon/step/ranks/claims.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* What one rank is to be bound to. */
struct cpu_request {
    Step__Binding unit;
    uint32_t width;       /* how many units */
    Step__Binding spread; /* successive ranks go to successive units of this kind, unless NONE */
};

struct cpu_pool {
    const struct cpu_map *map;
    hwloc_bitmap_t taken;
    uint32_t next_domain; /* among the units that ranks are spread over */
};

static bool is_shared_unit(Step__Binding kind)
{
    return kind > STEP__BINDING__BIND_CORE;
}

static int depth_of_unit(const struct cpu_map *map, Step__Binding kind)
{
    static const hwloc_obj_type_t types[] = {
        [STEP__BINDING__BIND_THREAD] = HWLOC_OBJ_PU,
        [STEP__BINDING__BIND_NUMA] = HWLOC_OBJ_NUMANODE,
        [STEP__BINDING__BIND_SOCKET] = HWLOC_OBJ_PACKAGE,
    };
    /* Where hwloc knows no cores, threads stand in for them. */
    if (kind == STEP__BINDING__BIND_CORE)
        return hwloc_get_type_or_below_depth(map->topology, HWLOC_OBJ_CORE);
    return hwloc_get_type_or_above_depth(map->topology, types[kind]);
}

/* Returns the next unit that has a usable CPU, or NULL. The first comes after NULL. */
static hwloc_obj_t next_unit(const struct cpu_map *map, Step__Binding kind, hwloc_obj_t unit)
{
    int depth = depth_of_unit(map, kind);
    do
        unit = hwloc_get_next_obj_by_depth(map->topology, depth, unit);
    while (unit && !hwloc_bitmap_intersects(unit->cpuset, map->usable));
    return unit;
}

static uint32_t count_units(const struct cpu_map *map, Step__Binding kind)
{
    uint32_t count = 0;
    for (hwloc_obj_t unit = next_unit(map, kind, NULL); unit; unit = next_unit(map, kind, unit))
        count++;
    return count;
}

static hwloc_obj_t unit_at(const struct cpu_map *map, Step__Binding kind, uint32_t index)
{
    hwloc_obj_t unit = next_unit(map, kind, NULL);
    for (uint32_t i = 0; i < index; i++)
        unit = next_unit(map, kind, unit);
    return unit;
}

/* Adds up to `wanted` free units of `domain` to `cpus`, and returns how many it added. */
static uint32_t gather_units(const struct cpu_pool *pool, Step__Binding kind,
                             hwloc_const_bitmap_t domain, uint32_t wanted, hwloc_bitmap_t cpus)
{
    uint32_t count = 0;
    for (hwloc_obj_t unit = next_unit(pool->map, kind, NULL); unit && count < wanted;
         unit = next_unit(pool->map, kind, unit)) {
        if (hwloc_bitmap_intersects(unit->cpuset, pool->taken) ||
            hwloc_bitmap_intersects(unit->cpuset, cpus) ||
            !hwloc_bitmap_intersects(unit->cpuset, domain))
            continue;
        hwloc_bitmap_or(cpus, cpus, unit->cpuset);
        count++;
    }
    return count;
}

/* Gathers from the first socket or NUMA domain with room, beginning with the one whose turn it is.
 * Returns false, and leaves `cpus` empty, if none has. */
static bool gather_from_next_domain(struct cpu_pool *pool, struct cpu_request request,
                                    hwloc_bitmap_t cpus)
{
    uint32_t domains = count_units(pool->map, request.spread);
    for (uint32_t tried = 0; tried < domains; tried++) {
        hwloc_obj_t domain = unit_at(pool->map, request.spread, pool->next_domain % domains);
        pool->next_domain++;
        if (!domain)
            continue;
        if (gather_units(pool, request.unit, domain->cpuset, request.width, cpus) == request.width)
            return true;
        hwloc_bitmap_zero(cpus);
    }
    return false;
}

/* Returns false if too few units are free, so that some of `cpus` are another rank's as well. */
static bool take_units(struct cpu_pool *pool, struct cpu_request request, hwloc_bitmap_t cpus)
{
    uint32_t got = 0;
    if (request.spread != STEP__BINDING__BIND_NONE && gather_from_next_domain(pool, request, cpus))
        got = request.width;
    else
        got = gather_units(pool, request.unit, pool->map->usable, request.width, cpus);
    if (got == request.width) {
        hwloc_bitmap_or(pool->taken, pool->taken, cpus);
        return true;
    }
    /* The pool starts a new round, in which only the rest of this rank's units are taken. */
    hwloc_bitmap_t from_last_round = check_oom(hwloc_bitmap_dup(cpus));
    hwloc_bitmap_zero(pool->taken);
    gather_units(pool, request.unit, pool->map->usable, request.width - got, cpus);
    hwloc_bitmap_andnot(pool->taken, cpus, from_last_round);
    hwloc_bitmap_free(from_last_round);
    return false;
}

static int bind_rank(struct rank *rank, struct cpu_request request, struct cpu_pool *pool,
                     struct error *error)
{
    static const char *const unit_names[] = {
        [STEP__BINDING__BIND_THREAD] = "CPU",
        [STEP__BINDING__BIND_CORE] = "core",
        [STEP__BINDING__BIND_NUMA] = "NUMA domain",
        [STEP__BINDING__BIND_SOCKET] = "socket",
    };
    if (!pool->map->topology)
        return error_set(error, "hwloc can't find its CPUs, so ranks can't be bound");
    rank->cpus = check_oom(hwloc_bitmap_alloc());
    bool fits = take_units(pool, request, rank->cpus);
    hwloc_bitmap_and(rank->cpus, rank->cpus, pool->map->usable);
    if (is_shared_unit(request.unit))
        fits = request.width <= count_units(pool->map, request.unit);
    if (fits || rank->job->spec->may_oversubscribe)
        return 0;
    return error_set(
        error,
        "rank %u is to be bound to %u %s%s, but the %u there don't reach; bind to fewer, or "
        "add --oversubscribe",
        rank->number, request.width, unit_names[request.unit], request.width == 1 ? "" : "s",
        count_units(pool->map, request.unit));
}

/* Returns what Slurm calls a CPU here, if it has confined the step to the job's CPUs and the ranks
 * fit in them. Otherwise the CPUs that we would choose might be another job's, so it is NONE. */
static Step__Binding find_slurm_unit(const struct job *job, const struct cpu_map *map)
{
    int64_t held = text_number(getenv("SLURM_CPUS_ON_NODE"), UINT32_MAX);
    int64_t needed = 0;
    for (uint32_t i = 0; i < job->rank_count; i++)
        needed += job_app_of(&job->ranks[i])->cpus_per_rank;
    if (needed == 0 || needed > held || !map->topology)
        return STEP__BINDING__BIND_NONE;
    if (held == hwloc_bitmap_weight(map->usable))
        return STEP__BINDING__BIND_THREAD;
    if (held == count_units(map, STEP__BINDING__BIND_CORE))
        return STEP__BINDING__BIND_CORE;
    return STEP__BINDING__BIND_NONE;
}

/* Claims a block of the Slurm job's CPUs for each rank, and marks as taken the blocks that the
 * job's other launches are using. Returns false if too few are left. */
static bool claim_blocks(struct job *job, struct cpu_pool *pool, Step__Binding unit)
{
    uint32_t width = job_app_of(&job->ranks[0])->cpus_per_rank;
    struct cpu_pool seen = {.map = pool->map, .taken = check_oom(hwloc_bitmap_alloc())};
    hwloc_bitmap_t block = check_oom(hwloc_bitmap_alloc());
    uint32_t claimed = 0;
    for (uint32_t number = 0; claimed < job->rank_count; number++) {
        hwloc_bitmap_zero(block);
        if (gather_units(&seen, unit, pool->map->usable, width, block) < width)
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
        if (!job_app_of(&job->ranks[i])->binds_as_slurm)
            return false;
    return true;
}

int binding_assign(struct job *job, const struct cpu_map *map, struct error *error)
{
    struct cpu_pool exclusive = {.map = map, .taken = check_oom(hwloc_bitmap_alloc())};
    struct cpu_pool shared = {.map = map, .taken = check_oom(hwloc_bitmap_alloc())};
    int result = 0;

    Step__Binding slurm_unit = find_slurm_unit(job, map);
    if (slurm_unit != STEP__BINDING__BIND_NONE && all_bind_as_slurm(job)) {
        /* Ranks are better left unbound than bound to another launch's CPUs. */
        if (!claim_blocks(job, &exclusive, slurm_unit))
            slurm_unit = STEP__BINDING__BIND_NONE;
    }
    for (uint32_t i = 0; i < job->rank_count; i++) {
        struct rank *rank = &job->ranks[i];
        const Step__App *app = job_app_of(rank);
        struct cpu_request request = {app->binding, app->binding_width, app->spread};
        if (app->binds_as_slurm)
            request = (struct cpu_request){slurm_unit, app->cpus_per_rank, app->spread};
        if (request.unit == STEP__BINDING__BIND_NONE || request.unit == STEP__BINDING__BIND_GPU)
            continue;
        struct cpu_pool *pool = is_shared_unit(request.unit) ? &shared : &exclusive;
        result = bind_rank(rank, request, pool, error);
        if (result < 0)
            break;
    }
    hwloc_bitmap_free(exclusive.taken);
    hwloc_bitmap_free(shared.taken);
    return result;
}
