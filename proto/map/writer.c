/* A map as a file for people to edit. Files and presets appear as their rules, and forwarded
 * variables as the values that were captured: the shell that edits may not have them. */
#include <string.h>

#include "proto/map/internal.h"
#include "proto/map/quoting.h"

struct writer {
    struct buffer *out;
    size_t start;
    const struct map_scope *scope;
    const char *separator;
    bool reads_original;
};

static void enter_scope(struct writer *writer, const struct map_scope *scope)
{
    const char *text = scope ? scope->text : "all";
    if (scope != writer->scope && strcmp(text, writer->scope ? writer->scope->text : "all") != 0)
        buffer_format(writer->out, "%s[%s]\n", writer->out->size > writer->start ? "\n" : "", text);
    writer->scope = scope;
}

static void use_separator(struct writer *writer, const char *separator)
{
    if (strcmp(separator, writer->separator) == 0)
        return;
    writer->separator = separator;
    buffer_add_text(writer->out, "separator ");
    quoting_write_name(writer->out, separator);
    buffer_add_char(writer->out, '\n');
}

static void write_rule(struct writer *writer, const struct map_rule *rule)
{
    struct buffer *out = writer->out;
    if (rule->kind == MAP_PREPEND || rule->kind == MAP_APPEND)
        use_separator(writer, rule->separator);
    if (rule->kind == MAP_TEMPLATE && rule->reads_original != writer->reads_original) {
        writer->reads_original = rule->reads_original;
        buffer_format(out, "templates %s\n", rule->reads_original ? "original" : "current");
    }
    if (rule->kind != MAP_SET && rule->kind != MAP_FORWARD)
        buffer_format(out, "%s%s", map_kind_name(rule->kind), *rule->name ? " " : "");
    if (*rule->name)
        quoting_write_name(out, rule->name);
    if (map_kind_has_value(rule->kind)) {
        buffer_add_char(out, '=');
        if (rule->kind == MAP_TEMPLATE)
            quoting_write_template(out, rule->value);
        else if (rule->expands)
            quoting_write_expanding(out, rule->value);
        else
            quoting_write_value(out, rule->value);
    }
    buffer_add_text(out, rule->kind == MAP_FORWARD ? "  # forwarded\n" : "\n");
}

int map_to_text(const struct map *map, struct buffer *out, struct error *error)
{
    buffer_add_text(out, MAP_FILE_HEADING);
    struct writer writer = {.out = out, .start = out->size, .separator = ":"};
    /* These go first, where no section seems to limit them. */
    for (size_t i = 0; i < map->rule_count; i++)
        if (map_kind_is_global(map->rules[i].kind))
            write_rule(&writer, &map->rules[i]);

    struct globs excepts = {0};
    map_collect_globs(map, MAP_EXCEPT, &excepts);
    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        if (map_kind_is_global(rule->kind) || map_is_excepted(rule, &excepts))
            continue;
        if (rule->kind != MAP_FALLBACK)
            enter_scope(&writer, rule->scope);
        write_rule(&writer, rule);
    }
    return globs_release(&excepts) < 0 || out->failed ? error_no_memory(error) : 0;
}
