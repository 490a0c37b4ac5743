#include "proto/map/view.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/hosts/ranks.h"
#include "proto/map/map.private.h"
#include "proto/map/scope.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"

static void find_own(struct roles *roles, const struct facts *facts)
{
    for (struct role *role = roles->latest; role; role = role->earlier) {
        const char *apps = role_apps(role->members);
        int32_t number = apps ? facts->app : facts->rank;
        if (number == FACT_UNKNOWN) {
            roles->missing = apps ? FACT_APP : FACT_RANK;
            return;
        }
        if (ranks_contain(apps ? apps : role->members, number)) {
            roles->own = role;
            return;
        }
    }
}

int roles_assign(struct roles *roles, const struct map *map, const struct facts *facts)
{
    roles->missing = FACT_NONE;
    struct role **link = &roles->latest;
    for (size_t i = map_has(map, MAP_ROLE) ? map->rule_count : 0; i-- > 0;) {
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
    find_own(roles, facts);
    return 0;
}

/* Ranks from `start` up to but without `end` that a role asks for. */
struct claim {
    struct role *role;
    int32_t start;
    int32_t end;
};

/* Ranks from `start` up to the next stretch, which no claim divides. */
struct stretch {
    int32_t start;
    uint32_t untaken; /* itself, or a later stretch on the way to one that no role has */
};

/* Each app's first rank, and then the rank after the last. */
static int32_t *find_app_starts(struct roles *roles, const struct facts *facts)
{
    int32_t *starts = arena_alloc(&roles->arena, (facts->app_count + 1) * sizeof *starts);
    if (!starts)
        return NULL;
    starts[0] = 0;
    for (size_t i = 0; i < facts->app_count; i++)
        starts[i + 1] = (int32_t)MIN((int64_t)starts[i] + facts->app_sizes[i], RANKS_OPEN_END);
    return starts;
}

static int list_claims(struct roles *roles, const struct facts *facts, struct buffer *claims)
{
    const int32_t *app_starts = find_app_starts(roles, facts);
    if (!app_starts)
        return -1;
    int32_t size = facts->size == FACT_UNKNOWN ? RANKS_OPEN_END : facts->size;
    for (struct role *role = roles->latest; role; role = role->earlier) {
        const char *apps = role_apps(role->members);
        const char *list = apps ? apps : role->members;
        for (struct rank_range range; ranks_next(&list, &range);) {
            int64_t start = range.first;
            int64_t end = (int64_t)range.last + 1;
            if (apps) {
                start = app_starts[MIN((size_t)start, facts->app_count)];
                end = app_starts[MIN((size_t)end, facts->app_count)];
            }
            struct claim claim = {role, (int32_t)MIN(start, size), (int32_t)MIN(end, size)};
            buffer_append(claims, &claim, sizeof claim);
        }
    }
    return claims->failed ? -1 : 0;
}

static int compare_starts(const void *a, const void *b)
{
    int32_t left = ((const struct stretch *)a)->start;
    int32_t right = ((const struct stretch *)b)->start;
    return (left > right) - (left < right);
}

/* Fills in a stretch for each rank at which a claim starts or ends, and returns how many. */
static size_t cut_stretches(const struct claim *claims, size_t count, struct stretch *stretches)
{
    for (size_t i = 0; i < count; i++) {
        stretches[2 * i].start = claims[i].start;
        stretches[2 * i + 1].start = claims[i].end;
    }
    qsort(stretches, 2 * count, sizeof *stretches, compare_starts);
    uint32_t kept = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        if (kept > 0 && stretches[i].start == stretches[kept - 1].start)
            continue;
        stretches[kept] = (struct stretch){stretches[i].start, kept};
        kept++;
    }
    return kept;
}

static uint32_t first_untaken(struct stretch *stretches, uint32_t index)
{
    while (stretches[index].untaken != index) {
        stretches[index].untaken = stretches[stretches[index].untaken].untaken;
        index = stretches[index].untaken;
    }
    return index;
}

/* The latest claim goes first, and each takes what is left. No stretch is visited twice. */
static int settle_claims(struct roles *roles, const struct claim *claims, size_t count,
                         int32_t rank)
{
    struct stretch *stretches = arena_alloc(&roles->arena, 2 * count * sizeof *stretches);
    if (!stretches)
        return -1;
    size_t stretch_count = cut_stretches(claims, count, stretches);
    for (const struct claim *claim = claims; claim < claims + count; claim++) {
        const struct stretch *first = bsearch(&(struct stretch){.start = claim->start}, stretches,
                                              stretch_count, sizeof *stretches, compare_starts);
        for (uint32_t i = first_untaken(stretches, first->untaken); stretches[i].start < claim->end;
             i = first_untaken(stretches, i)) {
            int32_t start = stretches[i].start;
            int32_t end = stretches[i + 1].start;
            claim->role->size += end - start;
            claim->role->before_us += MAX(MIN(end, rank) - start, 0);
            stretches[i].untaken = i + 1;
        }
    }
    return 0;
}

int roles_count(struct roles *roles, const struct facts *facts)
{
    for (const struct role *role = roles->latest; role; role = role->earlier)
        if (role_apps(role->members) && !facts->app_count)
            return 0;
    for (struct role *role = roles->latest; role; role = role->earlier)
        role->size = role->before_us = 0;

    struct buffer claims = {0};
    int result = list_claims(roles, facts, &claims);
    if (result == 0 && claims.size > 0)
        result = settle_claims(roles, (const struct claim *)claims.data,
                               claims.size / sizeof(struct claim), facts->rank);
    buffer_release(&claims);

    for (struct role *role = roles->latest; role; role = role->earlier) {
        if (facts->size == FACT_UNKNOWN)
            role->size = FACT_UNKNOWN;
        if (facts->rank == FACT_UNKNOWN)
            role->before_us = FACT_UNKNOWN;
    }
    return result;
}

void roles_release(struct roles *roles)
{
    arena_release(&roles->arena);
    table_release(&roles->by_name);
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
    bool own_roles = map_has(view->map, MAP_ROLE);
    size_t cursor = 0;
    for (struct env_variable variable; env_next(view->env, &cursor, &variable);) {
        enum fact fact = fact_named(variable.name);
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

    /* Even where they are known for free, so that all launchers give the same environment. */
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
}

static int set_role_facts(struct view *view)
{
    struct roles *roles = &view->roles;
    if (roles_assign(roles, view->map, view->facts) < 0)
        return -1;
    if (roles->own)
        env_set(view->env, fact_name(FACT_ROLE), roles->own->name);
    view->role = env_get(view->env, fact_name(FACT_ROLE));
    if (!view->role && roles->missing == FACT_NONE)
        view->role = "";
    if (!view->map->counts_roles)
        return 0;

    if (roles_count(roles, view->facts) < 0)
        return -1;
    if (roles->own && map_reads(view->map, fact_name(FACT_ROLE_RANK)))
        set_number(view, fact_name(FACT_ROLE_RANK), roles->own->before_us);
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
    return set_role_facts(view) < 0 || env_failed(view->env) ? -1 : 0;
}

void view_close(struct view *view)
{
    env_destroy(view->env);
    roles_release(&view->roles);
}

int view_explain_fact(const struct view *view, enum fact fact, struct error *error)
{
    if (fact_is_of_roles(fact) && view->roles.missing != FACT_NONE)
        fact = view->roles.missing;
    else if (fact_is_of_roles(fact) && fact != FACT_ROLE_SIZE && !*view->role)
        return error_set(error, "needs %s, but this rank has no role; add --role NAME=RANKS",
                         fact_name(fact));
    else if (fact_is_of_roles(fact) && !view->roles.latest)
        return error_set(error, "counts the ranks of a role that only an outer map defines; "
                                "repeat its --role here");

    const char *launcher = view->facts->launcher ? view->facts->launcher : "the launcher";
    if (fact_is_of_roles(fact) && view->map->has_app_role && !view->facts->app_count)
        return error_set(error,
                         "needs the size of each app, which %s doesn't give; "
                         "define the roles by rank",
                         launcher);
    if (fact_is_of_roles(fact))
        fact = view->facts->rank == FACT_UNKNOWN ? FACT_RANK : FACT_SIZE;
    return error_set(error, "needs %s, which %s doesn't give", fact_name(fact), launcher);
}

static int explain_role_size(const struct view *view, const char *name, struct error *error)
{
    const char *wanted = text_after(name, FACT_ROLE_SIZE_PREFIX);
    if (table_get(&view->roles.by_name, wanted))
        return view_explain_fact(view, FACT_ROLE_SIZE, error);
    struct suggestion nearest = {.typed = wanted};
    for (const struct role *role = view->roles.latest; role; role = role->earlier)
        suggest_offer(&nearest, role->name);
    return error_set(error, "needs %s, but the map has no role %s%s", name, wanted,
                     *nearest.hint ? nearest.hint : "; add --role NAME=RANKS");
}

bool view_explain_own_name(const struct view *view, const char *name, struct error *error)
{
    enum fact fact = fact_named(name);
    if (fact == FACT_ROLE_SIZE)
        return explain_role_size(view, name, error);
    if (fact != FACT_NONE)
        return view_explain_fact(view, fact, error);
    struct suggestion nearest = {.typed = name};
    for (fact = 0; fact < FACT_ROLE_SIZE; fact++) {
        if (strcmp(name, text_after(fact_name(fact), OWN_PREFIX)) == 0)
            return error_set(error, "reads %s, which is not set; did you mean %s?", name,
                             fact_name(fact));
        if (text_after(name, OWN_PREFIX))
            suggest_offer(&nearest, fact_name(fact));
    }
    return *nearest.hint && error_set(error, "reads %s, which is not set%s", name, nearest.hint);
}
