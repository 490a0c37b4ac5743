/* Roles are counted by ranges and never rank by rank, so the cost depends on the map and not on
 * the size of the launch. */
#include "proto/map/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/hosts/rank_list.h"
#include "proto/map/map.private.h"
#include "proto/map/scope.h"
#include "proto/util/text.h"

struct role {
    const char *name;
    const char *members;
    /* These two are FACT_UNKNOWN until count_role_members can tell. */
    int32_t size;
    int32_t role_rank; /* how many members have a lower rank than this one */
    struct role *earlier;
};

static void find_own_role(struct roles *roles, const struct facts *facts)
{
    for (struct role *role = roles->latest; role; role = role->earlier) {
        const char *apps = scope_role_apps(role->members);
        int32_t number = apps ? facts->app : facts->rank;
        if (number == FACT_UNKNOWN) {
            roles->missing = apps ? FACT_APP : FACT_RANK;
            return;
        }
        if (rank_list_contains(apps ? apps : role->members, number)) {
            roles->own = role;
            return;
        }
    }
}

/* Lists the map's roles, latest first, and finds the rank's own. Returns -1 when memory runs
 * out. */
static int assign_roles(struct roles *roles, const struct map *map, const struct facts *facts)
{
    roles->missing = FACT_NONE;
    if (!map_has_kind(map, MAP_ROLE))
        return 0;
    struct role **link = &roles->latest;
    for (size_t i = map->rule_count; i-- > 0;) {
        const struct map_rule *rule = &map->rules[i];
        if (rule->kind != MAP_ROLE || table_get(&roles->by_name, rule->name))
            continue;
        struct role *role = arena_alloc(&roles->arena, sizeof *role);
        if (!role || table_put(&roles->by_name, rule->name, role) < 0)
            return -1;
        *role = (struct role){rule->name, rule->value, FACT_UNKNOWN, FACT_UNKNOWN, NULL};
        *link = role;
        link = &role->earlier;
    }
    find_own_role(roles, facts);
    return 0;
}

/* Ranks from `start` up to but without `end` that a role asks for. */
struct role_claim {
    struct role *role;
    int32_t start;
    int32_t end;
};

/* The ranks from `start` up to the next segment, which no claim divides. */
struct rank_segment {
    int32_t start;
    /* Its own index while no role has it. Then a later one, on the way to a free segment. */
    uint32_t next_free;
};

/* Each app's first rank, and then the rank after the last. */
static int32_t *find_app_starts(struct roles *roles, const struct facts *facts)
{
    int32_t *starts = arena_alloc(&roles->arena, (facts->app_count + 1) * sizeof *starts);
    if (!starts)
        return NULL;
    starts[0] = 0;
    for (size_t i = 0; i < facts->app_count; i++)
        starts[i + 1] = (int32_t)MIN((int64_t)starts[i] + facts->app_sizes[i], RANK_LIST_OPEN_END);
    return starts;
}

/* Fills `claims` with a struct role_claim for each range of each role, the latest role first. */
static int list_claims(struct roles *roles, const struct facts *facts, struct buffer *claims)
{
    const int32_t *app_starts = find_app_starts(roles, facts);
    if (!app_starts)
        return -1;
    int32_t size = facts->size == FACT_UNKNOWN ? RANK_LIST_OPEN_END : facts->size;
    for (struct role *role = roles->latest; role; role = role->earlier) {
        const char *apps = scope_role_apps(role->members);
        const char *list = apps ? apps : role->members;
        for (struct rank_range range; rank_list_next(&list, &range);) {
            int64_t start = range.first;
            int64_t end = (int64_t)range.last + 1;
            if (apps) {
                start = app_starts[MIN((size_t)start, facts->app_count)];
                end = app_starts[MIN((size_t)end, facts->app_count)];
            }
            struct role_claim claim = {role, (int32_t)MIN(start, size), (int32_t)MIN(end, size)};
            buffer_append(claims, &claim, sizeof claim);
        }
    }
    return claims->failed ? -1 : 0;
}

static int compare_starts(const void *a, const void *b)
{
    int32_t left = ((const struct rank_segment *)a)->start;
    int32_t right = ((const struct rank_segment *)b)->start;
    return (left > right) - (left < right);
}

/* Fills in a segment for each rank at which a claim starts or ends, and returns how many. */
static size_t cut_segments(const struct role_claim *claims, size_t count,
                           struct rank_segment *segments)
{
    for (size_t i = 0; i < count; i++) {
        segments[2 * i].start = claims[i].start;
        segments[2 * i + 1].start = claims[i].end;
    }
    qsort(segments, 2 * count, sizeof *segments, compare_starts);
    uint32_t kept = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        if (kept > 0 && segments[i].start == segments[kept - 1].start)
            continue;
        segments[kept] = (struct rank_segment){segments[i].start, kept};
        kept++;
    }
    return kept;
}

/* The first segment from `index` on that no role has. It shortens the path as union-find does. */
static uint32_t find_free_segment(struct rank_segment *segments, uint32_t index)
{
    while (segments[index].next_free != index) {
        segments[index].next_free = segments[segments[index].next_free].next_free;
        index = segments[index].next_free;
    }
    return index;
}

/* The latest claim goes first, and each takes the segments that are left, so none is visited
 * twice. */
static int resolve_claims(struct roles *roles, const struct role_claim *claims, size_t count,
                          int32_t rank)
{
    struct rank_segment *segments = arena_alloc(&roles->arena, 2 * count * sizeof *segments);
    if (!segments)
        return -1;
    size_t segment_count = cut_segments(claims, count, segments);
    for (const struct role_claim *claim = claims; claim < claims + count; claim++) {
        const struct rank_segment *first =
            bsearch(&(struct rank_segment){.start = claim->start}, segments, segment_count,
                    sizeof *segments, compare_starts);
        for (uint32_t i = find_free_segment(segments, first->next_free);
             segments[i].start < claim->end; i = find_free_segment(segments, i)) {
            int32_t start = segments[i].start;
            int32_t end = segments[i + 1].start;
            claim->role->size += end - start;
            claim->role->role_rank += MAX(MIN(end, rank) - start, 0);
            segments[i].next_free = i + 1;
        }
    }
    return 0;
}

/* Sets each role's size and role_rank, as far as the facts tell. Returns -1 when memory runs
 * out. */
static int count_role_members(struct roles *roles, const struct facts *facts)
{
    for (const struct role *role = roles->latest; role; role = role->earlier)
        if (scope_role_apps(role->members) && !facts->app_count)
            return 0;
    for (struct role *role = roles->latest; role; role = role->earlier)
        role->size = role->role_rank = 0;

    struct buffer claims = {0};
    int result = list_claims(roles, facts, &claims);
    if (result == 0 && claims.size > 0)
        result = resolve_claims(roles, (const struct role_claim *)claims.data,
                                claims.size / sizeof(struct role_claim), facts->rank);
    buffer_release(&claims);

    for (struct role *role = roles->latest; role; role = role->earlier) {
        if (facts->size == FACT_UNKNOWN)
            role->size = FACT_UNKNOWN;
        if (facts->rank == FACT_UNKNOWN)
            role->role_rank = FACT_UNKNOWN;
    }
    return result;
}

static void set_number(struct view *view, const char *name, int32_t number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    env_set(view->env, name, number == FACT_UNKNOWN ? NULL : text);
}

/* Facts that were inherited are another process's, unless an outer map has just set them. */
static void drop_stale_facts(struct view *view)
{
    bool own_roles = map_has_kind(view->map, MAP_ROLE);
    size_t cursor = 0;
    for (struct env_variable variable; env_next(view->env, &cursor, &variable);) {
        enum fact fact = fact_from_name(variable.name);
        if (fact != FACT_NONE &&
            (!view->facts->follows_outer_map || (own_roles && fact_is_of_roles(fact))))
            env_unset(view->env, variable.name);
    }
}

static void set_root_endpoint(struct view *view)
{
    const struct facts *facts = view->facts;
    char endpoint[128];
    if (!facts->root_addr || facts->port == FACT_UNKNOWN) {
        env_unset(view->env, fact_name(FACT_ROOT_ENDPOINT));
        return;
    }
    bool is_ipv6 = strchr(facts->root_addr, ':');
    snprintf(endpoint, sizeof endpoint, is_ipv6 ? "[%s]:%d" : "%s:%d", facts->root_addr,
             facts->port);
    env_set(view->env, fact_name(FACT_ROOT_ENDPOINT), endpoint);
}

static void set_app_sizes(struct view *view)
{
    struct buffer sizes = {0};
    for (size_t i = 0; i < view->facts->app_count; i++)
        buffer_format(&sizes, "%" PRIu32 ",", view->facts->app_sizes[i]);
    env_set_buffer(view->env, FACTS_APP_SIZES_VARIABLE, &sizes);
}

static void set_hardware_facts(struct view *view, unsigned needs)
{
    for (enum hardware_fact each = 0; each < HARDWARE_FACT_COUNT; each++)
        if (needs & map_need_of_hardware(FACT_FIRST_HARDWARE + each))
            env_set(view->env, fact_name(FACT_FIRST_HARDWARE + each),
                    view->facts->hardware.values[each]);
}

/* A rank that was started over ssh has none of the scheduler's variables. */
static const char *find_job(const struct view *view)
{
    const char *job = view->facts->job ? view->facts->job : fact_job_of(view->env);
    return job ? job : map_fallback(view->map, FACTS_PUBLISHING_JOB);
}

static void set_launcher_facts(struct view *view)
{
    const struct facts *facts = view->facts;
    set_number(view, fact_name(FACT_RANK), facts->rank);
    set_number(view, fact_name(FACT_SIZE), facts->size);
    set_number(view, fact_name(FACT_LOCAL_RANK), facts->local_rank);
    set_number(view, fact_name(FACT_LOCAL_SIZE), facts->local_size);
    set_number(view, fact_name(FACT_APP), facts->app);
    env_set(view->env, fact_name(FACT_HOST), facts->host);
    env_set(view->env, fact_name(FACT_LAUNCHER), facts->launcher);

    /* The rest are set only if the map needs them, even where they are known for free, so that all
     * launchers give the same environment. */
    unsigned needs = map_needs(view->map);
    if (needs & MAP_NEEDS_ROOT_HOST)
        env_set(view->env, fact_name(FACT_ROOT_HOST), facts->root_host);
    if (needs & MAP_NEEDS_PORT)
        set_number(view, fact_name(FACT_PORT), facts->port);
    if (needs & MAP_NEEDS_ROOT_ADDR)
        env_set(view->env, fact_name(FACT_ROOT_ADDR), facts->root_addr);
    if (map_reads(view->map, fact_name(FACT_ROOT_ENDPOINT)))
        set_root_endpoint(view);
    if (needs & MAP_NEEDS_INTERFACE)
        env_set(view->env, fact_name(FACT_INTERFACE), facts->interface);
    if (needs & MAP_NEEDS_CROSS) {
        set_number(view, fact_name(FACT_CROSS_RANK), facts->cross_rank);
        set_number(view, fact_name(FACT_CROSS_SIZE), facts->cross_size);
    }
    if (needs & MAP_NEEDS_NODES) {
        set_number(view, fact_name(FACT_NODE_RANK), facts->node_rank);
        set_number(view, fact_name(FACT_NODES), facts->nodes);
    }
    if (needs & MAP_NEEDS_APP_SIZES)
        set_app_sizes(view);
    if (needs & MAP_NEEDS_HARDWARE)
        set_hardware_facts(view, needs);
    if (map_reads(view->map, fact_name(FACT_JOB)))
        env_set(view->env, fact_name(FACT_JOB), find_job(view));
}

static int set_role_facts(struct view *view)
{
    struct roles *roles = &view->roles;
    if (assign_roles(roles, view->map, view->facts) < 0)
        return -1;
    if (roles->own)
        env_set(view->env, fact_name(FACT_ROLE), roles->own->name);
    view->role = env_get(view->env, fact_name(FACT_ROLE));
    if (!view->role && roles->missing == FACT_NONE)
        view->role = "";
    if (!view->map->counts_roles)
        return 0;

    if (count_role_members(roles, view->facts) < 0)
        return -1;
    if (roles->own && map_reads(view->map, fact_name(FACT_ROLE_RANK)))
        set_number(view, fact_name(FACT_ROLE_RANK), roles->own->role_rank);
    for (const struct role *role = roles->latest; role; role = role->earlier) {
        char name[128];
        snprintf(name, sizeof name, FACT_ROLE_SIZE_PREFIX "%s", role->name);
        if (map_reads(view->map, name))
            set_number(view, name, role->size);
    }
    return 0;
}

int view_open(struct view *view, const struct map *map, const struct facts *facts,
              const struct env *before)
{
    *view = (struct view){.map = map, .facts = facts, .env = env_copy(before)};
    if (!view->env)
        return -1;
    if (!facts) {
        view->no_facts = FACTS_NONE;
        view->facts = &view->no_facts;
    }
    drop_stale_facts(view);
    set_launcher_facts(view);
    if (set_role_facts(view) < 0)
        return -1;
    return env_failed(view->env) ? -1 : 0;
}

void view_close(struct view *view)
{
    env_destroy(view->env);
    arena_release(&view->roles.arena);
    table_release(&view->roles.by_name);
}

static const char *launcher_name(const struct view *view)
{
    return view->facts->launcher ? view->facts->launcher : "the launcher";
}

static int explain_not_given(const struct view *view, enum fact fact, struct error *error)
{
    return error_set(error, "needs %s, which %s doesn't give", fact_name(fact),
                     launcher_name(view));
}

int view_explain_fact(const struct view *view, enum fact fact, struct error *error)
{
    const char *const *reasons = view->facts->hardware.reasons;
    if (fact_is_of_hardware(fact) && reasons[fact - FACT_FIRST_HARDWARE])
        return error_set(error, "needs %s, but %s", fact_name(fact),
                         reasons[fact - FACT_FIRST_HARDWARE]);
    if (fact == FACT_JOB)
        return error_set(error, "needs RANKENV_JOB, but it runs in no scheduler's job; give a "
                                "fallback with ${RANKENV_JOB:-TEXT}");
    if (!fact_is_of_roles(fact))
        return explain_not_given(view, fact, error);
    if (view->roles.missing != FACT_NONE)
        return explain_not_given(view, view->roles.missing, error);
    if (fact != FACT_ROLE_SIZE && !*view->role)
        return error_set(error, "needs %s, but this rank has no role; add --role NAME=RANKS",
                         fact_name(fact));
    if (!view->roles.latest)
        return error_set(error, "counts the ranks of a role that only an outer map defines; "
                                "repeat its --role here");
    if (view->map->has_app_role && !view->facts->app_count)
        return error_set(error,
                         "needs the size of each app, which %s doesn't give; "
                         "define the roles by rank",
                         launcher_name(view));
    if (view->facts->rank == FACT_UNKNOWN)
        return explain_not_given(view, FACT_RANK, error);
    return explain_not_given(view, FACT_SIZE, error);
}

static int explain_role_size(const struct view *view, const char *name, struct error *error)
{
    const char *wanted = text_after(name, FACT_ROLE_SIZE_PREFIX);
    if (table_get(&view->roles.by_name, wanted))
        return view_explain_fact(view, FACT_ROLE_SIZE, error);
    struct suggestion nearest = {.typed = wanted};
    for (const struct role *role = view->roles.latest; role; role = role->earlier)
        text_suggest(&nearest, role->name);
    return error_set(error, "needs %s, but the map has no role %s%s", name, wanted,
                     *nearest.hint ? nearest.hint : "; add --role NAME=RANKS");
}

bool view_explain_variable(const struct view *view, const char *name, struct error *error)
{
    enum fact fact = fact_from_name(name);
    if (fact == FACT_ROLE_SIZE) {
        explain_role_size(view, name, error);
        return true;
    }
    if (fact != FACT_NONE) {
        view_explain_fact(view, fact, error);
        return true;
    }
    struct suggestion nearest = {.typed = name};
    for (fact = 0; fact < FACT_ROLE_SIZE; fact++) {
        if (strcmp(name, text_after(fact_name(fact), OWN_PREFIX)) == 0) {
            error_set(error, "reads %s, which is not set; did you mean %s?", name, fact_name(fact));
            return true;
        }
        if (text_after(name, OWN_PREFIX))
            text_suggest(&nearest, fact_name(fact));
    }
    if (!*nearest.hint)
        return false;
    error_set(error, "reads %s, which is not set%s", name, nearest.hint);
    return true;
}
