/* Whatever is taken from the head becomes a rule that holds its value: a forward rule for a
 * forwarded variable, and a fallback rule for one that a template reads. */
#include "proto/map/builder.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/map/builtin.h"
#include "proto/map/map.private.h"
#include "proto/map/template.h"
#include "proto/util/text.h"

void builder_release(struct builder *builder)
{
    env_destroy(builder->own_head);
    globs_release(&builder->never_forwarded);
    table_release(&builder->decided);
    table_release(&builder->written);
}

const struct env *builder_head(struct builder *builder)
{
    if (!builder->head) {
        builder->own_head = env_create(environ);
        builder->head = builder->own_head;
    }
    return builder->head;
}

bool builder_is_local_name(struct builder *builder, const char *name)
{
    if (globs_are_empty(&builder->never_forwarded))
        globs_add_all(&builder->never_forwarded, builtin_never_forwarded);
    return globs_match(&builder->never_forwarded, name) || globs_failed(&builder->never_forwarded);
}

/* Not every launcher passes the head's variables on, so a map that needs hardware takes this one
 * along. */
static int carry_topology(struct builder *builder, struct error *error)
{
    char path[PATH_MAX];
    if (builder->has_seen_topology || !builder->map->hardware_needs)
        return 0;
    builder->has_seen_topology = true;
    if (!builder_head(builder))
        return error_no_memory(error);
    const char *file = env_get(builder->head, TOPOLOGY_VARIABLE);
    if (!file || !*file)
        return 0;
    struct map_rule rule = {.kind = MAP_DEFAULT,
                            .name = TOPOLOGY_VARIABLE,
                            .value = realpath(file, path) ? path : file,
                            .origin = builder->context.origin};
    return map_add(builder->map, &rule, error);
}

/* Adds the rule under the present context. */
static int add_rule(struct builder *builder, struct map_rule rule, struct error *error)
{
    rule.scope = builder->context.scope;
    rule.origin = builder->context.origin;
    if (map_add(builder->map, &rule, error) < 0)
        return -1;
    /* Tables borrow their keys, so use the map's copy of the name. */
    char *name = (char *)map_rule_at(builder->map, map_rule_count(builder->map) - 1)->name;
    if (carry_topology(builder, error) < 0)
        return -1;
    if (!map_kind_has_value(rule.kind) || rule.kind == MAP_ROLE)
        return 0;
    if (table_put(&builder->written, name, name) < 0)
        return error_no_memory(error);
    bool sets_for_all = (rule.kind == MAP_SET || rule.kind == MAP_TEMPLATE) && !rule.scope;
    if (!sets_for_all && rule.kind != MAP_FALLBACK)
        return 0;
    if (table_put(&builder->decided, name, name) < 0)
        return error_no_memory(error);
    return 0;
}

static int capture_fallback(void *arg, const char *name, struct error *error)
{
    struct builder *builder = arg;
    const char *value = env_get(builder->unmapped ? builder->unmapped : builder->head, name);
    if (!value || table_get(&builder->decided, name) || builder_is_local_name(builder, name))
        return 0;
    struct map_rule rule = {.kind = MAP_FALLBACK, .name = name, .value = value};
    return add_rule(builder, rule, error);
}

/* Adds a fallback for each name that the template may need from the head. */
static int capture_fallbacks(struct builder *builder, const char *template, struct error *error)
{
    struct error unused;
    if (!builder_head(builder))
        return error_no_memory(error);
    if (template_scan(template, NULL, NULL, &unused) < 0)
        return 0; /* map_add will refuse it, and name the rule */
    return template_scan(template, capture_fallback, builder, error);
}

static int refuse_unset_forward(const struct env *head, const char *name, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    size_t cursor = 0;
    for (struct env_variable variable; env_next(head, &cursor, &variable);)
        text_suggest(&nearest, variable.name);
    const char *remedy = "; export it first";
    if (strpbrk(name, ", "))
        remedy = "; forward each name by itself";
    else if (*nearest.hint)
        remedy = nearest.hint;
    return error_set(error, "can't forward %.80s: it is not set here%s", name, remedy);
}

int builder_forward_name(struct builder *builder, const char *name, bool required,
                         struct error *error)
{
    const struct env *head = builder_head(builder);
    if (!head)
        return error_no_memory(error);
    struct map_rule rule = {.kind = MAP_FORWARD, .name = name, .value = env_get(head, name)};
    if (rule.value)
        return add_rule(builder, rule, error);
    if (required)
        return refuse_unset_forward(head, name, error);
    return 0;
}

static int forward_matches(struct builder *builder, const char *glob, struct globs *wanted,
                           struct error *error)
{
    const char *left_out = NULL;
    bool copied = false;
    size_t cursor = 0;
    for (struct env_variable variable; env_next(builder->head, &cursor, &variable);) {
        if (!*variable.name || !globs_match(wanted, variable.name))
            continue;
        if (builder_is_local_name(builder, variable.name)) {
            left_out = variable.name;
            continue;
        }
        struct map_rule rule = {
            .kind = MAP_FORWARD, .name = variable.name, .value = variable.value, .glob = glob};
        if (add_rule(builder, rule, error) < 0)
            return -1;
        copied = true;
    }
    if (!copied && left_out)
        builder_warn(builder,
                     "forward %.80s copies nothing: a glob leaves out what belongs to one node or "
                     "launcher; to copy %.80s, name it",
                     glob, left_out);
    return 0;
}

static int forward_glob(struct builder *builder, const char *glob, struct error *error)
{
    if (glob_check(glob, error) < 0)
        return error_prefix(error, "forward: ");
    if (glob_is_plain(glob))
        return builder_forward_name(builder, glob, true, error);
    if (!builder_head(builder))
        return error_no_memory(error);

    struct globs wanted = {0};
    globs_add(&wanted, glob, 1);
    int result = forward_matches(builder, glob, &wanted, error);
    if (globs_release(&wanted) < 0 || globs_failed(&builder->never_forwarded))
        return error_no_memory(error);
    return result;
}

void builder_warn(struct builder *builder, const char *format, ...)
{
    if (!builder->warn)
        return;
    struct error warning;
    va_list args;
    va_start(args, format);
    error_vset(&warning, format, args);
    va_end(args);
    map_prefix_origin(builder->context.origin, &warning);
    builder->warn(builder->arg, warning.text);
}

int builder_add_value(struct builder *builder, enum map_kind kind, const char *name,
                      const char *value, bool expands, struct error *error)
{
    struct map_rule rule = {.kind = kind, .name = name, .value = value, .expands = expands};
    if (map_kind_extends_list(kind))
        rule.separator = builder->context.separator;
    rule.reads_original = kind == MAP_TEMPLATE && builder->context.reads_original;
    bool may_fall_back = value && map_rule_expands(&rule) && !rule.reads_original;
    if (may_fall_back && capture_fallbacks(builder, value, error) < 0)
        return -1;
    return add_rule(builder, rule, error);
}

int builder_add(struct builder *builder, enum map_kind kind, const char *name, const char *value,
                struct error *error)
{
    if (kind == MAP_FORWARD && !value)
        return forward_glob(builder, name ? name : "", error);
    if (kind == MAP_REQUIRE && !value)
        value = MAP_ANY_VALUE;
    return builder_add_value(builder, kind, name, value, false, error);
}
