/* It follows proto/map/view.h: a later rule wins, both for a rank and for a name. */
#include "client/cli/launch/process_sets.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/hosts/rank_list.h"
#include "proto/map/scope.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

static uint32_t first_rank_of_app(const Step__Job *job, size_t app)
{
    uint32_t rank = 0;
    for (size_t i = 0; i < job->n_apps && step_map_app(job, i) < app; i++)
        rank += job->apps[i]->size;
    return rank;
}

/* Gives `number` to those of the rule's ranks that have none yet. */
static void claim_ranks(const struct map_rule *rule, const Step__Job *job, uint32_t number,
                        uint32_t *role_of, uint32_t size)
{
    const char *apps = scope_role_apps(rule->value);
    const char *list = apps ? apps : rule->value;
    for (struct rank_range range; rank_list_next(&list, &range);) {
        size_t start = (size_t)range.first;
        size_t end = (size_t)range.last + 1;
        if (apps) {
            start = first_rank_of_app(job, start);
            end = first_rank_of_app(job, end);
        }
        for (size_t rank = start; rank < MIN(end, size); rank++)
            if (!role_of[rank])
                role_of[rank] = number;
    }
}

/* Returns for each rank 1 plus the index of its role's rule, or 0. The caller frees it. */
static uint32_t *assign_roles(const struct map *map, const Step__Job *job, uint32_t size)
{
    uint32_t *role_of = xcalloc(size, sizeof *role_of);
    struct table names = {0};
    for (size_t i = map_rule_count(map); i-- > 0;) {
        const struct map_rule *rule = map_rule_at(map, i);
        if (rule->kind != MAP_ROLE || table_get(&names, rule->name))
            continue;
        check_oom_status(table_put(&names, rule->name, (void *)rule));
        claim_ranks(rule, job, (uint32_t)i + 1, role_of, size);
    }
    table_release(&names);
    return role_of;
}

static Step__Set *create_set(const char *name, const struct buffer *runs, struct arena *arena)
{
    Step__Set *set = check_oom(arena_alloc(arena, sizeof *set));
    step__set__init(set);
    set->name = (char *)name;
    set->runs = memcpy(check_oom(arena_alloc(arena, runs->size)), runs->data, runs->size);
    set->n_runs = runs->size / sizeof *set->runs;
    return set;
}

void process_sets_describe(Step__Job *job, uint32_t size, const struct map_stack *stack,
                           struct arena *arena)
{
    const struct map *map = NULL;
    for (size_t i = 0; i < stack->count; i++)
        if (map_has_kind(stack->maps[i].map, MAP_ROLE))
            map = stack->maps[i].map;
    if (!map)
        return;

    size_t rule_count = map_rule_count(map);
    uint32_t *role_of = assign_roles(map, job, size);
    struct buffer *runs = xcalloc(rule_count, sizeof *runs);
    for (uint32_t first = 0, end = 0; first < size; first = end) {
        while (end < size && role_of[end] == role_of[first])
            end++;
        uint32_t run[] = {first, end - first};
        if (role_of[first])
            check_oom_status(buffer_append(&runs[role_of[first] - 1], run, sizeof run));
    }
    job->sets = check_oom(arena_alloc(arena, rule_count * sizeof(Step__Set *)));
    for (size_t i = 0; i < rule_count; i++) {
        if (runs[i].size)
            job->sets[job->n_sets++] = create_set(map_rule_at(map, i)->name, &runs[i], arena);
        buffer_release(&runs[i]);
    }
    free(runs);
    free(role_of);
}
