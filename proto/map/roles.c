#include "proto/map/roles.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/hosts/ranks.h"
#include "proto/map/internal.h"
#include "proto/util/text.h"

enum {
    MAX_NAME_LENGTH = 64
};

size_t role_name_span(const char *text)
{
    return strspn(text, TEXT_NAME_BYTES "-");
}

const char *role_apps(const char *members)
{
    return text_after(members, "app:");
}

int role_check(const char *name, const char *members, struct error *error)
{
    size_t length = role_name_span(name);
    if (!length || name[length] || length > MAX_NAME_LENGTH)
        return error_set(error, "role '%.80s': a name has up to 64 letters, digits, _ and -", name);
    const char *apps = role_apps(members);
    if (ranks_check(apps ? apps : members, error) < 0)
        return error_set(error, "role %s: %s", name, error->text);
    return 0;
}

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
