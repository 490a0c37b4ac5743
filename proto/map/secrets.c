#include "proto/map/secrets.h"

#include "proto/map/internal.h"
#include "proto/map/template.h"

static int stop_at_secret(void *secrets, const char *name, struct error *error)
{
    return globs_match(secrets, name) ? -1 : 0;
}

static void add_name(struct globs *secrets, const char *name)
{
    struct buffer glob = {0};
    for (; *name; name++)
        buffer_append(&glob, (char[]){'\\', *name}, 2);
    globs_add(secrets, glob.failed ? "*" : buffer_text(&glob), 1);
    buffer_release(&glob);
}

void map_collect_secrets(const struct map *map, struct globs *secrets)
{
    map_collect_globs(map, MAP_SECRET, secrets);
    struct error unused;
    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        if (rule->kind == MAP_TEMPLATE &&
            template_scan(rule->value, stop_at_secret, secrets, &unused) < 0)
            add_name(secrets, rule->name);
    }
}
