/* Compares the environment before and after the script. A search path that has only grown
 * becomes a prepend and an append, so that each node keeps its own list. Any other change
 * becomes a set or an unset. */
#include "client/rules/source.h"

#include <string.h>

#include "client/inject/map_stack.h"
#include "client/rules/script.h"
#include "proto/map/eval.h"
#include "proto/map/facts.h"
#include "proto/util/text.h"

static bool has_element(const char *list, const char *element, size_t length)
{
    for (;;) {
        size_t own_length = strcspn(list, ":");
        if (own_length == length && memcmp(list, element, length) == 0)
            return true;
        if (!list[own_length])
            return false;
        list += own_length + 1;
    }
}

/* Appends ":A:B:" for the elements of `list` that aren't empty, and that `filter` has unless it is
 * NULL. */
static void add_elements(struct buffer *out, const char *list, const char *filter)
{
    buffer_add_char(out, ':');
    if (!list)
        return;
    for (list += strspn(list, ":"); *list; list += strspn(list, ":")) {
        size_t length = strcspn(list, ":");
        if (!filter || has_element(filter, list, length))
            buffer_format(out, "%.*s:", (int)length, list);
        list += length;
    }
}

static const char *const search_lists[] = {"PATH",
                                           "LD_LIBRARY_PATH",
                                           "LIBRARY_PATH",
                                           "LD_PRELOAD",
                                           "CPATH",
                                           "C_INCLUDE_PATH",
                                           "CPLUS_INCLUDE_PATH",
                                           "PYTHONPATH",
                                           "PKG_CONFIG_PATH",
                                           "CMAKE_PREFIX_PATH",
                                           "MODULEPATH",
                                           "CLASSPATH",
                                           "PERL5LIB",
                                           NULL};

/* Whether the variable is a list of paths. For anything else, such as host:port, only the whole
 * value is right on every node. */
static bool is_search_list(const char *name, const char *before, const char *after)
{
    if (text_is_one_of(name, search_lists))
        return true;
    /* For man and info, an empty element stands for their own folders. */
    if (!strchr(after, ':') || strcmp(name, "MANPATH") == 0 || strcmp(name, "INFOPATH") == 0)
        return false;
    for (const char *element = after; element; element = strchr(element + 1, ':'))
        if (!strchr("/:", element[*element == ':']) || text_after(element, "://"))
            return false;
    return before || *after == ':' || after[strlen(after) - 1] == ':';
}

/* For a list that the head lacks: returns the colon in `elements` at which a node's own list
 * belongs. `value` is the list as the script left it, and `elements` what add_elements made of it.
 */
static char *find_place_of_own_list(const struct script_effect *effect, const char *name,
                                    const struct buffer *elements)
{
    const char *value = env_get(effect->after, name);
    const char *appended = env_get(effect->appended, name);
    if (*value == ':' || (appended && *appended))
        return elements->data;
    /* The empty value has left an empty element. */
    const char *gap = strstr(value, "::");
    return elements->data + (gap ? 1 + (size_t)(gap - value) : elements->size - 1);
}

/* If the list has only grown, adds the rules for its new start and end, and returns 1. Otherwise it
 * returns 0, or -1 for an error. */
static int add_growth(struct map_reader *reader, const struct script_effect *effect,
                      const char *name, struct error *error)
{
    struct buffer before = {0};
    struct buffer base = {0}; /* `before` without what modules and conda had added to it */
    struct buffer after = {0};
    int result = 0;
    const char *unloaded = env_get(effect->unloaded, name);
    if (effect->has_unloaded && !unloaded)
        unloaded = "";
    add_elements(&before, env_get(effect->before, name), NULL);
    add_elements(&base, env_get(effect->before, name), unloaded);
    add_elements(&after, env_get(effect->after, name), NULL);
    if (before.failed || base.failed || after.failed) {
        result = error_no_memory(error);
        goto out;
    }
    if (!strstr(after.data, before.data) || strcmp(after.data, base.data) == 0)
        goto out;

    char *last_colon = after.data + after.size - 1;
    char *base_start = base.size > 1 ? strstr(after.data, base.data)
                                     : find_place_of_own_list(effect, name, &after);
    if (!base_start)
        goto out;
    const char *appended = base_start + base.size;
    *base_start = '\0';
    *last_colon = '\0';
    result = -1;
    if (base_start > after.data &&
        map_reader_add(reader, MAP_PREPEND, name, after.data + 1, error) < 0)
        goto out;
    if (*appended && map_reader_add(reader, MAP_APPEND, name, appended, error) < 0)
        goto out;
    result = 1;
out:
    buffer_release(&before);
    buffer_release(&base);
    buffer_release(&after);
    return result;
}

/* Whether a variable gets no rule: bash keeps it for itself, or it tells of the head or of our
 * own state. `changed` is whether the script changed it. */
static bool stays_on_head(const char *name, bool changed)
{
    static const char *const names[] = {"PWD",      "OLDPWD",        "SHLVL",     "_",
                                        "HOSTNAME", "HOST",          "SHELLOPTS", "BASHOPTS",
                                        "PS4",      "BASH_XTRACEFD", NULL};
    if (text_is_one_of(name, names) || text_after(name, "_rankenv_"))
        return true;
    if (fact_from_name(name) != FACT_NONE)
        return true;
    return !changed && (strcmp(name, "LD_AUDIT") == 0 || text_after(name, OWN_PREFIX));
}

/* Adds the rules for a variable that is set after the script, if it is the script's doing. An
 * unchanged value is, if the script assigned it or its modules give it: the nodes may lack it. */
static int add_rule(struct map_reader *reader, const struct script_effect *effect, const char *name,
                    struct error *error)
{
    const char *before = env_get(effect->before, name);
    const char *after = env_get(effect->after, name);
    bool changed = !text_equal(before, after);
    bool is_loaded = effect->has_unloaded && !text_equal(after, env_get(effect->unloaded, name));
    const char *assigned = env_get(effect->assigned, name);
    bool is_named = text_equal(assigned, after) || text_equal(assigned, SCRIPT_ONLY_EXPORTED);
    if (stays_on_head(name, changed) || !(changed || is_loaded || is_named))
        return 0;
    bool is_list = is_search_list(name, before, after) && !env_get(effect->unset, name);
    if (is_list) {
        int grown = add_growth(reader, effect, name, error);
        if (grown < 0)
            return -1;
        if (grown)
            return 0;
    }
    return map_reader_add(reader, MAP_SET, name, after, error);
}

/* An unset rule takes a glob, so the name is escaped. */
static int add_removal(struct map_reader *reader, const char *name, struct error *error)
{
    struct buffer glob = {0};
    for (; *name; name++)
        buffer_format(&glob, "%s%c", strchr("*?[\\", *name) ? "\\" : "", *name);
    int result = glob.failed ? error_no_memory(error)
                             : map_reader_add(reader, MAP_UNSET, buffer_text(&glob), NULL, error);
    buffer_release(&glob);
    return result;
}

/* Whether to unset on the nodes a variable that the head lacks, since a node may have it. But
 * scripts also unset their own working variables, which aren't in capitals. */
static bool is_for_nodes(const char *name)
{
    return *name != '_' && !name[strspn(name, TEXT_NAME_BYTES)] &&
           (!strpbrk(name, "abcdefghijklmnopqrstuvwxyz") || strstr(name, "_proxy"));
}

static int add_rules(struct map_reader *reader, const struct script_effect *effect,
                     struct error *error)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(effect->after, &cursor, &variable);)
        if (add_rule(reader, effect, variable.name, error) < 0)
            return -1;
    /* Whatever was set before may be gone too, even if the trace has no unset for it. */
    for (size_t cursor = 0; env_next(effect->before, &cursor, &variable);)
        env_set(effect->unset, variable.name, "");
    for (size_t cursor = 0; env_next(effect->unset, &cursor, &variable);) {
        const char *name = variable.name;
        bool is_working_variable = !is_for_nodes(name) || env_get(effect->assigned, name);
        if (env_get(effect->after, name) || stays_on_head(name, true))
            continue;
        if (is_working_variable && !env_get(effect->before, name))
            continue;
        if (add_removal(reader, name, error) < 0)
            return -1;
    }
    return 0;
}

/* Applies to `env` the rules that need no rank, and notes in `per_rank` what the others decide. */
static void apply_common_rules(struct env *env, struct env *per_rank, const struct map *map)
{
    struct env *before = env_copy(env);
    if (!before)
        return;
    struct error unused;
    struct env *after = map_eval_for_script(map, before, per_rank, &unused);
    if (after) {
        struct env_variable change;
        for (size_t cursor = 0; env_next_change(before, after, &cursor, &change);)
            env_set(env, change.name, change.value);
    }
    env_destroy(after);
    env_destroy(before);
}

/* The script sees the maps in force, but not what an earlier run of its own has put into them. */
static int apply_outer_maps(struct env *env, struct env *per_rank, const char *ticket,
                            const struct map *so_far, struct error *error)
{
    struct map_stack stack = {0};
    struct error unused;
    int result = 0;
    if (!ticket || !*ticket)
        return 0;
    if (map_stack_fetch(&stack, ticket, env, &unused) < 0)
        goto out; /* publishing will report it */
    for (size_t i = 0; i < stack.count; i++) {
        struct map *outer = stack.maps[i].map;
        if (map_refresh_files(outer, so_far, error) < 0 ||
            map_supersede(outer, so_far, NULL, 0, error) < 0) {
            result = -1;
            goto out;
        }
        if (stack.maps[i].ticket)
            apply_common_rules(env, per_rank, outer);
    }
out:
    map_stack_release(&stack);
    return result;
}

int source_run(struct map_reader *reader, const struct map_reader_options *options,
               const struct map *so_far, const char *path, struct error *error)
{
    /* Frameworks set these for each worker, unless they are the user's own variables. */
    static const char *const of_workers[] = {"RANK", "LOCAL_RANK", "GROUP_RANK", "HOROVOD_RANK",
                                             "HOROVOD_LOCAL_RANK"};
    struct script_effect effect = {0};
    struct env *env = env_copy(options->unmapped ? options->unmapped : options->head);
    struct env *per_rank = env_create(NULL);
    int result = -1;
    if (!env || !per_rank) {
        error_no_memory(error);
        goto out;
    }
    for (size_t i = 0; i < COUNT_OF(of_workers); i++)
        if (!env_get(env, of_workers[i]))
            env_set(per_rank, of_workers[i], "");
    if (apply_outer_maps(env, per_rank, options->ticket, so_far, error) < 0)
        goto out;
    apply_common_rules(env, per_rank, so_far);
    /* What a script adds to these goes on top of each rank's own. */
    for (const char *const *list = search_lists; *list; list++)
        env_set(per_rank, *list, NULL);
    if (script_run(path, env, per_rank, &effect, error) < 0)
        goto out;
    result = add_rules(reader, &effect, error);
out:
    script_release(&effect);
    env_destroy(per_rank);
    env_destroy(env);
    return result;
}
