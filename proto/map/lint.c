/* Warnings about rules that are valid but can hardly be what was meant. */
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/ranks.h"
#include "proto/map/internal.h"
#include "proto/map/reader.h"
#include "proto/map/scope.h"
#include "proto/util/suggest.h"

enum {
    MAX_ROLES_OFFERED = 16
};

struct lint {
    struct table roles;
    map_warner *warn;
    void *arg;
};

static void report(const struct lint *lint, struct map_origin origin, struct error *warning)
{
    map_blame(origin, warning);
    lint->warn(lint->arg, warning->text);
}

static void check_role(const struct lint *lint, const struct map_scope *scope, const char *name)
{
    if (table_get(&lint->roles, name))
        return;
    struct suggestion nearest = {.typed = name};
    size_t cursor = 0;
    const struct map_rule *role;
    for (int i = 0; i < MAX_ROLES_OFFERED && (role = table_next(&lint->roles, &cursor)); i++)
        suggest_offer(&nearest, role->name);
    struct error warning;
    error_set(&warning, "the map has no role %.80s%s", name, nearest.hint);
    report(lint, scope->origin, &warning);
}

static void check_scope(const struct lint *lint, const struct map_scope *scope)
{
    char *copy = strdup(scope->text);
    char *rest = copy;
    for (char *names; (names = scope_next_list(&rest, "role="));)
        while (names)
            check_role(lint, scope, strsep(&names, ","));
    free(copy);
}

void map_lint(const struct map *map, size_t first_rule, map_warner *warn, void *arg)
{
    struct lint lint = {.warn = warn, .arg = arg};
    for (size_t i = 0; i < map->rule_count; i++)
        if (map->rules[i].kind == MAP_ROLE)
            table_put(&lint.roles, map->rules[i].name, &map->rules[i]);

    size_t scopes_seen = 0;
    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        /* A map with no roles at all may get them from an outer map, or be an update. */
        if (rule->scope && rule->scope->number > scopes_seen) {
            scopes_seen = rule->scope->number;
            if (i >= first_rule && lint.roles.count > 0)
                check_scope(&lint, rule->scope);
        }
    }
    table_release(&lint.roles);
}

static bool starts_below(const char *list, int32_t size)
{
    for (struct rank_range range; ranks_next(&list, &range);)
        if (range.first < size)
            return true;
    return false;
}

void map_lint_size(const struct map *map, int32_t size, map_warner *warn, void *arg)
{
    struct lint lint = {.warn = warn, .arg = arg};
    for (size_t i = 0; i < map->scope_count; i++) {
        char *copy = strdup(map->scopes[i]->text);
        char *rest = copy;
        const char *ranks;
        while ((ranks = scope_next_list(&rest, "rank=")) && starts_below(ranks, size))
            ;
        if (ranks) {
            struct error warning;
            error_set(&warning, "the scope rank=%.80s matches no rank of %d", ranks, size);
            report(&lint, map->scopes[i]->origin, &warning);
        }
        free(copy);
    }
}
