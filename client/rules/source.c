#include "client/rules/source.h"

#include <string.h>

#include "client/inject/map_stack.h"
#include "client/rules/script.h"
#include "proto/map/eval.h"
#include "proto/map/facts.h"
#include "proto/util/text.h"

static bool has_element(const char *list, const char *element, size_t length)
{
    for (; list; list = strchr(list, ':'), list += list != NULL)
        if (strcspn(list, ":") == length && memcmp(list, element, length) == 0)
            return true;
    return false;
}

/* Appends ":A:B:" for the elements of `list` that aren't empty, and that `filter` has unless it is
 * NULL. */
static void add_elements(struct buffer *out, const char *list, const char *filter)
{
    buffer_add_char(out, ':');
    while (list && *(list += strspn(list, ":"))) {
        size_t length = strcspn(list, ":");
        if (!filter || has_element(filter, list, length))
            buffer_format(out, "%.*s:", (int)length, list);
        list += length;
    }
}

/* For anything else, such as host:port, only the whole value is right on every node. */
static bool is_search_list(const char *name, const char *before, const char *after)
{
    static const char *const known[] = {"PATH",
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
    if (text_is_one_of(name, known))
        return true;
    /* For man and info, an empty element stands for their own folders. */
    if (!strchr(after, ':') || strcmp(name, "MANPATH") == 0 || strcmp(name, "INFOPATH") == 0)
        return false;
    for (const char *element = after; element; element = strchr(element + 1, ':'))
        if (!strchr("/:", element[*element == ':']) || text_after(element, "://"))
            return false;
    return before || *after == ':' || after[strlen(after) - 1] == ':';
}

/* Returns 1 if the list has only grown, and its rules have been added. */
static int add_growth(struct map_reader *reader, const struct script_effect *effect,
                      const char *name, struct error *error)
{
    struct buffer before = {0};
    struct buffer base = {0};
    struct buffer after = {0};
    const char *unloaded = env_get(effect->unloaded, name);
    add_elements(&before, env_get(effect->before, name), NULL);
    add_elements(&base, env_get(effect->before, name),
                 effect->has_unloaded && !unloaded ? "" : unloaded);
    add_elements(&after, env_get(effect->after, name), NULL);
    int result = before.failed || base.failed || after.failed ? error_no_memory(error) : 0;
    char *core = NULL;
    if (result == 0 && strstr(after.data, before.data) && strcmp(after.data, base.data) != 0)
        core = base.size > 1 ? strstr(after.data, base.data) : after.data + after.size - 1;
    if (core) {
        char *tail = core + base.size;
        result = 1;
        after.data[after.size - 1] = *core = '\0';
        if ((core > after.data &&
             map_reader_add(reader, MAP_PREPEND, name, after.data + 1, error) < 0) ||
            (*tail && map_reader_add(reader, MAP_APPEND, name, tail, error) < 0))
            result = -1;
    }
    buffer_release(&before);
    buffer_release(&base);
    buffer_release(&after);
    return result;
}

static bool is_same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* What bash keeps for itself, and what names the head or our own state. */
static bool stays_here(const char *name, bool changed)
{
    static const char *const names[] = {"PWD",      "OLDPWD", "SHLVL",         "_",
                                        "HOSTNAME", "HOST",   "SHELLOPTS",     "BASHOPTS",
                                        "LD_AUDIT", "PS4",    "BASH_XTRACEFD", NULL};
    return (text_is_one_of(name, names) && !(changed && strcmp(name, "LD_AUDIT") == 0)) ||
           fact_named(name) != FACT_NONE || (!changed && text_after(name, OWN_PREFIX)) ||
           text_after(name, "_rankenv_");
}

static int add_rule(struct map_reader *reader, const struct script_effect *effect, const char *name,
                    struct error *error)
{
    const char *before = env_get(effect->before, name);
    const char *after = env_get(effect->after, name);
    bool changed = !is_same(before, after);
    bool is_loaded = effect->has_unloaded && !is_same(after, env_get(effect->unloaded, name));
    const char *assigned = env_get(effect->assigned, name);
    bool is_named = is_same(assigned, after) || is_same(assigned, SCRIPT_AS_IT_IS);
    if (stays_here(name, changed) || !(changed || is_loaded || is_named))
        return 0;
    bool is_list = is_search_list(name, before, after) && !env_get(effect->unset, name);
    int grown = is_list ? add_growth(reader, effect, name, error) : 0;
    return grown ? grown : map_reader_add(reader, MAP_SET, name, after, error);
}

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

/* A node may have what the head lacks. But scripts also unset their own working variables, which
 * aren't in capitals. */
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
    for (size_t cursor = 0; env_next(effect->before, &cursor, &variable);)
        env_set(effect->unset, variable.name, "");
    for (size_t cursor = 0; env_next(effect->unset, &cursor, &variable);) {
        const char *name = variable.name;
        bool is_working_variable = !is_for_nodes(name) || env_get(effect->assigned, name);
        if (!env_get(effect->after, name) && !stays_here(name, true) &&
            (env_get(effect->before, name) || !is_working_variable) &&
            add_removal(reader, name, error) < 0)
            return -1;
    }
    return 0;
}

/* A rule that can't be had on the head leaves the map out. */
static void add_common_rules(struct env *env, const struct map *map)
{
    struct env_variable change;
    struct env *before = env_copy(env);
    struct env *after =
        before ? map_eval_common(map, before, NULL, &(bool){false}, &(struct error){0}) : NULL;
    for (size_t cursor = 0; after && env_next_change(before, after, &cursor, &change);)
        env_set(env, change.name, change.value);
    env_destroy(after);
    env_destroy(before);
}

/* The script sees the maps in force, but not what an earlier run of its own has put into them. */
static int add_outer_maps(struct env *env, const char *ticket, const struct map *so_far,
                          struct error *error)
{
    struct map_stack stack = {0};
    struct error left_to_publishing;
    int result = 0;
    bool fetched =
        ticket && *ticket && map_stack_fetch(&stack, ticket, env, &left_to_publishing) == 0;
    for (size_t i = 0; fetched && result == 0 && i < stack.count; i++) {
        if (map_supersede(stack.maps[i].map, so_far, NULL, 0, error) < 0)
            result = -1;
        else if (stack.maps[i].ticket)
            add_common_rules(env, stack.maps[i].map);
    }
    map_stack_release(&stack);
    return result;
}

int source_run(struct map_reader *reader, const struct map_reader_options *options,
               const struct map *so_far, const char *path, struct error *error)
{
    struct script_effect effect = {0};
    struct env *env = env_copy(options->unmapped ? options->unmapped : options->head);
    if (!env)
        return error_no_memory(error);
    int result = add_outer_maps(env, options->ticket, so_far, error);
    add_common_rules(env, so_far);
    if (result == 0 &&
        (script_run(path, env, &effect, error) < 0 || add_rules(reader, &effect, error) < 0))
        result = -1;
    script_release(&effect);
    env_destroy(env);
    return result;
}
