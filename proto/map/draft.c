#include "proto/map/draft.h"

#include <string.h>
#include <sys/param.h>

#include "proto/map/builtin.h"
#include "proto/map/facts.h"
#include "proto/map/map.private.h"
#include "proto/util/text.h"

/* Part of a list, with the separator that stands between it and the part that it extended. */
struct piece {
    const char *text;
    const char *separator;
    bool prepended;
    struct piece *next;
};

struct variable {
    const char *name;
    const char *value;  /* NULL while unset, and while a list is not joined */
    struct piece *head; /* of the list */
    struct piece *tail;
    const struct map_rule *rule; /* the last that changed it */
    bool settled;
    const char *separator; /* these two as in struct map_change */
    const char *kept;
    struct variable *next;
};

static uint32_t position(const struct draft *draft, const struct map_rule *rule)
{
    return !rule || rule->kind == MAP_CLEAN ? 0 : (uint32_t)(rule - draft->map->rules) + 1;
}

static void *allocate(struct draft *draft, size_t size)
{
    void *piece = arena_alloc(&draft->arena, size);
    draft->failed |= !piece;
    return piece;
}

static void assign(struct variable *variable, const struct map_rule *rule, const char *value)
{
    variable->value = value;
    variable->head = variable->tail = NULL;
    variable->separator = variable->kept = NULL;
    variable->rule = rule;
    variable->settled |= !rule->scope && rule->kind != MAP_DEFAULT && !map_rule_expands(rule);
}

static bool is_set(const struct variable *variable)
{
    return variable->value || variable->head;
}

/* By a rule other than clean. */
static bool is_decided(const struct variable *variable)
{
    return variable->rule && variable->rule->kind != MAP_CLEAN;
}

/* Applies the removals by glob that came after the variable's last change. They spare our own
 * variables, by which hooks find the map and know that it was applied. */
static void catch_up(struct draft *draft, struct variable *variable)
{
    if (!draft->removes || text_after(variable->name, OWN_PREFIX))
        return;
    uint32_t everywhere = globs_match(&draft->removed_everywhere, variable->name);
    uint32_t in_scope = globs_match(&draft->removed_in_scope, variable->name);
    uint32_t latest = MAX(everywhere, in_scope);
    variable->settled |= everywhere > 0;
    if (latest > position(draft, variable->rule) && is_set(variable))
        assign(variable, &draft->map->rules[latest - 1], NULL);
}

static struct variable *find(struct draft *draft, const char *name)
{
    struct variable *variable = table_get(&draft->by_name, name);
    if (!variable) {
        variable = allocate(draft, sizeof *variable);
        if (!variable || table_put(&draft->by_name, name, variable) < 0) {
            draft->failed = true;
            return NULL;
        }
        *variable = (struct variable){.name = name, .value = env_get(draft->env, name)};
        variable->kept = variable->value;
        *(draft->last ? &draft->last->next : &draft->first) = variable;
        draft->last = variable;
        if (draft->clean && variable->value && !globs_match(&draft->kept, name))
            assign(variable, draft->clean, NULL);
    }
    catch_up(draft, variable);
    return variable;
}

void draft_clean(struct draft *draft, const struct map_rule *rule)
{
    if (!draft->clean) {
        globs_add_all(&draft->kept, builtin_kept);
        if (draft->own_variables)
            globs_add_all(&draft->kept, draft->own_variables);
        map_collect_globs(draft->map, MAP_KEEP, &draft->kept);
    }
    if (!draft->clean || draft->clean->scope)
        draft->clean = rule;
}

void draft_set_around(struct draft *draft, const struct map_rule *rule, const char *value,
                      const char *kept, const char *separator)
{
    struct variable *variable = find(draft, rule->name);
    if (!variable)
        return;
    /* What earlier rules have put around the old value is in `kept`, and is the map's too. */
    if (kept && !rule->reads_original && is_decided(variable) && is_set(variable)) {
        kept = variable->kept;
        separator = separator ? separator : variable->separator;
    }
    assign(variable, rule, value);
    variable->kept = kept;
    variable->separator = separator;
}

void draft_set(struct draft *draft, const struct map_rule *rule, const char *value)
{
    draft_set_around(draft, rule, value, NULL, NULL);
}

void draft_unset(struct draft *draft, const struct map_rule *rule)
{
    if (glob_is_plain(rule->name)) {
        draft_set(draft, rule, NULL);
        return;
    }
    globs_add(rule->scope ? &draft->removed_in_scope : &draft->removed_everywhere, rule->name,
              position(draft, rule));
    draft->removes = true;
}

bool draft_has(struct draft *draft, const char *name)
{
    const struct variable *variable = find(draft, name);
    return variable && is_set(variable);
}

/* Passes the separators at the start of `text`. */
static const char *next_element(const char *text, const char *separator)
{
    for (const char *after; *separator && (after = text_after(text, separator));)
        text = after;
    return text;
}

static void add_piece(struct draft *draft, struct variable *variable, const char *text,
                      const struct map_rule *rule)
{
    struct piece *piece = allocate(draft, sizeof *piece);
    if (!piece)
        return;
    *piece = (struct piece){.text = text, .separator = rule->separator};
    if (!variable->head) {
        variable->head = variable->tail = piece;
    } else if (rule->kind == MAP_PREPEND) {
        piece->prepended = true;
        piece->next = variable->head;
        variable->head = piece;
    } else {
        variable->tail = variable->tail->next = piece;
    }
}

void draft_extend(struct draft *draft, const struct map_rule *rule, const char *value)
{
    struct variable *variable = find(draft, rule->name);
    if (!variable || !*next_element(value, rule->separator))
        return;
    if (!variable->head && variable->value && *next_element(variable->value, rule->separator))
        add_piece(draft, variable, variable->value, rule);
    add_piece(draft, variable, value, rule);
    variable->value = NULL;
    variable->separator = rule->separator;
    variable->rule = rule;
}

/* Leaves out empty elements: in a search path they mean the working directory. */
static void add_elements(struct buffer *out, const char *text, const char *separator)
{
    for (text = next_element(text, separator); *text;) {
        const char *end = *separator ? strstr(text, separator) : NULL;
        size_t length = end ? (size_t)(end - text) : strlen(text);
        buffer_append(out, text, length);
        text = next_element(text + length, separator);
        if (*text)
            buffer_add_text(out, separator);
    }
}

static int join(struct draft *draft, struct variable *variable, struct error *error)
{
    struct buffer list = {0};
    for (const struct piece *piece = variable->head; piece; piece = piece->next) {
        add_elements(&list, piece->text, piece->separator);
        if (piece->next)
            buffer_add_text(&list, (piece->prepended ? piece : piece->next)->separator);
    }
    size_t size = strlen(variable->name) + list.size + 2;
    draft->joined += list.size;
    variable->value = arena_copy(&draft->arena, list.data, list.size);
    draft->failed |= list.failed || !variable->value;
    buffer_release(&list);
    if (size <= MAP_MAX_VARIABLE_LENGTH)
        return 0;
    error_set(error, MAP_TOO_LONG, variable->name, size);
    return map_blame(variable->rule->origin, error);
}

bool draft_look_up(struct draft *draft, const char *name, const char **value)
{
    struct error left_to_commit;
    struct variable *variable = table_get(&draft->by_name, name);
    uint32_t removal = 0;
    if (draft->removes && !text_after(name, OWN_PREFIX))
        removal = MAX(globs_match(&draft->removed_everywhere, name),
                      globs_match(&draft->removed_in_scope, name));
    *value = NULL;
    if (removal > (variable ? position(draft, variable->rule) : 0))
        return true;
    if (!variable || !is_decided(variable))
        return false;
    if (variable->head && !variable->value)
        join(draft, variable, &left_to_commit);
    *value = variable->value;
    return true;
}

int draft_commit(struct draft *draft, const struct map_observer *observer, bool lenient,
                 struct error *error)
{
    size_t cursor = 0;
    if (draft->clean || draft->removes)
        for (struct env_variable inherited; env_next(draft->env, &cursor, &inherited);)
            find(draft, inherited.name);

    for (struct variable *variable = draft->first; variable; variable = variable->next) {
        catch_up(draft, variable);
        if (variable->head && join(draft, variable, error) < 0) {
            if (lenient)
                continue;
            return -1;
        }
        if (!variable->rule || draft->failed)
            continue;
        draft->failed = env_set(draft->env, variable->name, variable->value) < 0;
        if (observer && observer->changed)
            observer->changed(observer->arg,
                              &(struct map_change){.name = variable->name,
                                                   .value = env_get(draft->env, variable->name),
                                                   .settled = variable->settled,
                                                   .rule = variable->rule,
                                                   .separator = variable->separator,
                                                   .kept = variable->kept});
    }
    return 0;
}

int draft_release(struct draft *draft)
{
    arena_release(&draft->arena);
    table_release(&draft->by_name);
    int failures = globs_release(&draft->kept) + globs_release(&draft->removed_everywhere) +
                   globs_release(&draft->removed_in_scope);
    return failures || draft->failed ? -1 : 0;
}
