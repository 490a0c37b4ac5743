/* A variable gets its record when it is first looked at. Clean is applied to it then, and the
 * unset globs on every look, by comparing their position with that of the last rule that changed
 * it. */
#include "proto/map/draft.h"

#include <string.h>
#include <sys/param.h>

#include "proto/map/builtin.h"
#include "proto/map/facts.h"
#include "proto/map/map.private.h"
#include "proto/util/text.h"

/* Part of a list, with the separator that stands between it and the part that it extended. */
struct list_piece {
    const char *text;
    const char *separator;
    bool prepended;
    struct list_piece *next;
};

struct draft_variable {
    const char *name;
    const char *value;       /* NULL while unset, and while a list is not joined */
    struct list_piece *head; /* of the list */
    struct list_piece *tail;
    const struct map_rule *rule; /* the last that changed it */
    /* These three are as in struct map_change. */
    bool unconditional;
    const char *separator;
    const char *kept;
    struct draft_variable *next;
};

/* The rule's position in the map, from 1. It is 0 for none, and for clean, which applies first. */
static uint32_t rule_position(const struct draft *draft, const struct map_rule *rule)
{
    if (!rule || rule->kind == MAP_CLEAN)
        return 0;
    return (uint32_t)(rule - draft->map->rules) + 1;
}

static void *allocate_in_draft(struct draft *draft, size_t size)
{
    void *piece = arena_alloc(&draft->arena, size);
    draft->failed |= !piece;
    return piece;
}

static void assign_value(struct draft_variable *variable, const struct map_rule *rule,
                         const char *value)
{
    variable->value = value;
    variable->head = variable->tail = NULL;
    variable->separator = variable->kept = NULL;
    variable->rule = rule;
    variable->unconditional |= !rule->scope && rule->kind != MAP_DEFAULT && !map_rule_expands(rule);
}

static bool is_set(const struct draft_variable *variable)
{
    return variable->value || variable->head;
}

/* Whether a rule other than clean has changed it. */
static bool is_decided(const struct draft_variable *variable)
{
    return variable->rule && variable->rule->kind != MAP_CLEAN;
}

/* Applies the removals by glob that came after the variable's last change. They spare our own
 * variables, by which hooks find the map and know that it was applied. */
static void apply_glob_removals(struct draft *draft, struct draft_variable *variable)
{
    if (!draft->has_removals || text_after(variable->name, OWN_PREFIX))
        return;
    uint32_t everywhere = globs_match(&draft->removed_everywhere, variable->name);
    uint32_t in_scope = globs_match(&draft->removed_in_scope, variable->name);
    uint32_t latest = MAX(everywhere, in_scope);
    variable->unconditional |= everywhere > 0;
    if (latest > rule_position(draft, variable->rule) && is_set(variable))
        assign_value(variable, &draft->map->rules[latest - 1], NULL);
}

static struct draft_variable *add_variable(struct draft *draft, const char *name)
{
    struct draft_variable *variable = allocate_in_draft(draft, sizeof *variable);
    if (!variable || table_put(&draft->by_name, name, variable) < 0) {
        draft->failed = true;
        return NULL;
    }
    const char *value = env_get(draft->env, name);
    *variable = (struct draft_variable){.name = name, .value = value, .kept = value};
    if (draft->last)
        draft->last->next = variable;
    else
        draft->first = variable;
    draft->last = variable;
    if (draft->clean && value && !globs_match(&draft->kept, name))
        assign_value(variable, draft->clean, NULL);
    return variable;
}

/* Returns the variable as the rules so far have left it, or NULL if memory runs out. */
static struct draft_variable *get_variable(struct draft *draft, const char *name)
{
    struct draft_variable *variable = table_get(&draft->by_name, name);
    if (!variable)
        variable = add_variable(draft, name);
    if (variable)
        apply_glob_removals(draft, variable);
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
    /* One without a scope is preferred, since its removals are unconditional. */
    if (!draft->clean || draft->clean->scope)
        draft->clean = rule;
}

void draft_set(struct draft *draft, const struct map_rule *rule, const char *value,
               const char *kept, const char *separator)
{
    struct draft_variable *variable = get_variable(draft, rule->name);
    if (!variable)
        return;
    /* What earlier rules have put around the old value is in `kept`, and is the map's too. */
    if (kept && !rule->reads_original && is_decided(variable) && is_set(variable)) {
        kept = variable->kept;
        if (!separator)
            separator = variable->separator;
    }
    assign_value(variable, rule, value);
    variable->kept = kept;
    variable->separator = separator;
}

void draft_unset(struct draft *draft, const struct map_rule *rule)
{
    if (glob_is_plain(rule->name)) {
        draft_set(draft, rule, NULL, NULL, NULL);
        return;
    }
    globs_add(rule->scope ? &draft->removed_in_scope : &draft->removed_everywhere, rule->name,
              rule_position(draft, rule));
    draft->has_removals = true;
}

bool draft_has(struct draft *draft, const char *name)
{
    const struct draft_variable *variable = get_variable(draft, name);
    return variable && is_set(variable);
}

/* Returns what follows the separators at the start of `text`. */
static const char *skip_separators(const char *text, const char *separator)
{
    while (*separator && text_after(text, separator))
        text += strlen(separator);
    return text;
}

static void add_piece(struct draft *draft, struct draft_variable *variable, const char *text,
                      const struct map_rule *rule)
{
    struct list_piece *piece = allocate_in_draft(draft, sizeof *piece);
    if (!piece)
        return;
    *piece = (struct list_piece){.text = text, .separator = rule->separator};
    if (!variable->head) {
        variable->head = variable->tail = piece;
    } else if (rule->kind == MAP_PREPEND) {
        piece->prepended = true;
        piece->next = variable->head;
        variable->head = piece;
    } else {
        variable->tail->next = piece;
        variable->tail = piece;
    }
}

void draft_extend(struct draft *draft, const struct map_rule *rule, const char *value)
{
    struct draft_variable *variable = get_variable(draft, rule->name);
    if (!variable || !*skip_separators(value, rule->separator))
        return;
    if (!variable->head && variable->value && *skip_separators(variable->value, rule->separator))
        add_piece(draft, variable, variable->value, rule);
    add_piece(draft, variable, value, rule);
    variable->value = NULL;
    variable->separator = rule->separator;
    variable->rule = rule;
}

/* Leaves out empty elements: in a search path they mean the working directory. */
static void add_elements(struct buffer *out, const char *text, const char *separator)
{
    for (text = skip_separators(text, separator); *text;) {
        const char *end = *separator ? strstr(text, separator) : NULL;
        size_t length = end ? (size_t)(end - text) : strlen(text);
        buffer_append(out, text, length);
        text = skip_separators(text + length, separator);
        if (*text)
            buffer_add_text(out, separator);
    }
}

/* Sets the variable's value from its pieces. Returns -1 if that is too long for a variable. */
static int join_list(struct draft *draft, struct draft_variable *variable, struct error *error)
{
    struct buffer list = {0};
    for (const struct list_piece *piece = variable->head; piece; piece = piece->next) {
        add_elements(&list, piece->text, piece->separator);
        if (piece->next)
            buffer_add_text(&list, (piece->prepended ? piece : piece->next)->separator);
    }
    size_t size = map_variable_size(strlen(variable->name), list.size);
    draft->joined_bytes += list.size;
    variable->value = arena_copy(&draft->arena, list.data, list.size);
    draft->failed |= list.failed || !variable->value;
    buffer_release(&list);
    if (size <= MAP_MAX_VARIABLE_LENGTH)
        return 0;
    error_set(error, MAP_TOO_LONG, variable->name, size);
    return map_prefix_origin(variable->rule->origin, error);
}

bool draft_look_up(struct draft *draft, const char *name, const char **value)
{
    struct error unused;
    struct draft_variable *variable = table_get(&draft->by_name, name);
    uint32_t removal = 0;
    if (draft->has_removals && !text_after(name, OWN_PREFIX))
        removal = MAX(globs_match(&draft->removed_everywhere, name),
                      globs_match(&draft->removed_in_scope, name));
    *value = NULL;
    if (removal > (variable ? rule_position(draft, variable->rule) : 0))
        return true;
    if (!variable || !is_decided(variable))
        return false;
    if (variable->head && !variable->value)
        join_list(draft, variable, &unused); /* draft_commit reports a list that is too long */
    *value = variable->value;
    return true;
}

int draft_commit(struct draft *draft, void (*changed)(void *arg, const struct map_change *change),
                 void *arg, bool lenient, struct error *error)
{
    /* Clean and unset globs also apply to the variables that no rule has looked at. */
    if (draft->clean || draft->has_removals) {
        struct env_variable inherited;
        for (size_t cursor = 0; env_next(draft->env, &cursor, &inherited);)
            get_variable(draft, inherited.name);
    }

    for (struct draft_variable *variable = draft->first; variable; variable = variable->next) {
        apply_glob_removals(draft, variable);
        if (variable->head && join_list(draft, variable, error) < 0) {
            if (lenient)
                continue;
            return -1;
        }
        if (!variable->rule || draft->failed)
            continue;
        draft->failed = env_set(draft->env, variable->name, variable->value) < 0;
        if (!changed)
            continue;
        struct map_change change = {.name = variable->name,
                                    .value = env_get(draft->env, variable->name),
                                    .unconditional = variable->unconditional,
                                    .rule = variable->rule,
                                    .separator = variable->separator,
                                    .kept = variable->kept};
        changed(arg, &change);
    }
    return 0;
}

int draft_release(struct draft *draft)
{
    arena_release(&draft->arena);
    table_release(&draft->by_name);
    draft->failed |= globs_release(&draft->kept) < 0;
    draft->failed |= globs_release(&draft->removed_everywhere) < 0;
    draft->failed |= globs_release(&draft->removed_in_scope) < 0;
    return draft->failed ? -1 : 0;
}
