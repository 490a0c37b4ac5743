/* First the names that any other kind of rule has are noted, and then the rest are collected. */
#include "proto/map/constants.h"

#include <stdlib.h>

#include "proto/map/globs.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    /* Constants come first in a rank's environment. A small map keeps the usual order. */
    MIN_CONSTANTS = 64
};

static bool is_plain_set(const struct map *map, const struct map_rule *rule)
{
    if (rule->scope || rule->expands || text_after(rule->name, "RANKENV_"))
        return false;
    return rule->kind == MAP_SET || (rule->kind == MAP_FORWARD && !map_has_kind(map, MAP_EXCEPT));
}

/* Goes backwards, since what may be removed later is no constant. Clean acts before its own map. */
static int mark_candidates(struct constants *constants, const struct map *const *maps,
                           struct table *other_names)
{
    bool may_be_removed = false;
    for (size_t i = constants->map_count; i-- > 0;) {
        constants->rules[i] = calloc(map_rule_count(maps[i]) + 1, sizeof(bool));
        if (!constants->rules[i])
            return -1;
        for (size_t j = map_rule_count(maps[i]); j-- > 0;) {
            const struct map_rule *rule = map_rule_at(maps[i], j);
            may_be_removed |= rule->kind == MAP_UNSET && !glob_is_plain(rule->name);
            constants->rules[i][j] = !may_be_removed && is_plain_set(maps[i], rule);
            if (!constants->rules[i][j] && table_put(other_names, rule->name, (void *)rule) < 0)
                return -1;
        }
        may_be_removed |= map_has_kind(maps[i], MAP_CLEAN);
    }
    return 0;
}

static bool is_read(const struct map *const *maps, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (map_reads(maps[i], name))
            return true;
    return false;
}

static void collect_values(struct constants *constants, const struct map *const *maps,
                           const struct table *other_names)
{
    for (size_t i = 0; i < constants->map_count; i++) {
        for (size_t j = 0; j < map_rule_count(maps[i]); j++) {
            const struct map_rule *rule = map_rule_at(maps[i], j);
            bool *is_constant = &constants->rules[i][j];
            *is_constant = *is_constant && !table_get(other_names, rule->name) &&
                           !is_read(maps, constants->map_count, rule->name);
            if (*is_constant)
                env_set(constants->values, rule->name, rule->value);
        }
    }
}

int constants_find(struct constants *constants, const struct map *const *maps, size_t count)
{
    size_t rule_count = 0;
    for (size_t i = 0; i < count; i++)
        rule_count += map_rule_count(maps[i]);
    if (rule_count < MIN_CONSTANTS)
        return 0;
    constants->values = env_create_with_room(rule_count);
    constants->rules = calloc(count, sizeof *constants->rules);
    if (!constants->values || !constants->rules)
        return -1;
    constants->map_count = count;
    struct table other_names = {0};
    int result = mark_candidates(constants, maps, &other_names);
    if (result == 0)
        collect_values(constants, maps, &other_names);
    table_release(&other_names);
    return env_failed(constants->values) ? -1 : result;
}

void constants_release(struct constants *constants)
{
    for (size_t i = 0; i < constants->map_count; i++)
        free(constants->rules[i]);
    free(constants->rules);
    env_destroy(constants->values);
    *constants = (struct constants){0};
}
