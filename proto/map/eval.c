/* Judges each scope once, then hands the rules that hold to a draft. Templates read the view, which
 * no rule changes until the draft is committed to it. */
#include "proto/map/eval.h"

#include <string.h>

#include "proto/base/text.h"
#include "proto/map/draft.h"
#include "proto/map/internal.h"
#include "proto/map/scope.h"
#include "proto/map/secrets.h"
#include "proto/map/template.h"
#include "proto/map/view.h"

struct evaluation {
    const struct map *map;
    const struct map_observer *observer;
    bool preview;
    struct view view;
    struct draft draft;
    struct globs excepts;
    struct arena arena;
    bool *scope_holds; /* by number */
    size_t expanded;   /* bytes, from all templates */
    struct error *error;
};

static int judge_scope(struct evaluation *run, const struct map_scope *scope)
{
    char *text = arena_strdup(&run->arena, scope->text);
    if (!text)
        return error_no_memory(run->error);
    enum fact missing = FACT_NONE;
    enum scope_verdict verdict =
        run->preview ? SCOPE_HOLDS : scope_judge(text, run->view.facts, run->view.role, &missing);
    if (verdict == SCOPE_UNDECIDED) {
        view_explain_fact(&run->view, missing, run->error);
        error_set(run->error, "the scope %.200s %s", scope->text, run->error->text);
        return map_blame(scope->origin, run->error);
    }
    run->scope_holds[scope->number] = verdict == SCOPE_HOLDS;
    if (verdict == SCOPE_HOLDS && run->observer && run->observer->scope_matched)
        run->observer->scope_matched(run->observer->arg, scope->number - 1);
    return 0;
}

static int judge_scopes(struct evaluation *run)
{
    run->scope_holds = arena_alloc(&run->arena, (run->map->scope_count + 1) * sizeof(bool));
    if (!run->scope_holds)
        return error_no_memory(run->error);
    for (size_t i = 0; i < run->map->scope_count; i++)
        if (judge_scope(run, run->map->scopes[i]) < 0)
            return -1;
    return 0;
}

static bool holds(const struct evaluation *run, const struct map_rule *rule)
{
    return !rule->scope || run->scope_holds[rule->scope->number];
}

/* A "$" in a secret may be no reference at all, and what follows it part of the secret. */
static int explain_unset(struct evaluation *run, const struct map_rule *rule, const char *name)
{
    struct globs secrets = {0};
    map_collect_globs(run->map, MAP_SECRET, &secrets);
    bool secret = fact_named(name) == FACT_NONE &&
                  (globs_match(&secrets, rule->name) || looks_like_secret(rule->name, rule->value));
    if (globs_release(&secrets) < 0 || secret)
        return error_set(run->error,
                         "reads a variable that is not set; write $$ for a dollar sign");
    return view_explain_unset(&run->view, name, run->error);
}

static int expand(struct evaluation *run, const struct map_rule *rule, struct buffer *value,
                  struct template_span *own)
{
    char unset[TEMPLATE_LONGEST_NAME + 1];
    if (template_expand(rule->value, run->view.env, value, own, unset) < 0)
        return run->preview ? -1 : explain_unset(run, rule, unset);
    if (value->failed || strlen(rule->name) + value->size + 2 > MAP_LONGEST_VARIABLE)
        return error_set(run->error, "expands to over Linux's limit of 128 KiB for one variable");
    if (run->expanded > MAP_MOST_BYTES)
        return error_set(run->error, "takes the map's templates over the limit of 16 MiB");
    return 0;
}

/* A template makes a list if it puts one of the usual separators beside its own old value. */
static const char *separator_beside(const char *value, const struct template_span *own)
{
    static const char *const separators[] = {":", ";", ",", " "};
    if (own->start == 0 && !value[own->end])
        return NULL;
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        if ((own->start == 0 || value[own->start - 1] == *separators[i]) &&
            (!value[own->end] || value[own->end] == *separators[i]))
            return separators[i];
    return "";
}

static int apply_template(struct evaluation *run, const struct map_rule *rule)
{
    if (run->preview && run->expanded > MAP_MOST_BYTES)
        return 0;
    struct buffer value = {.cap = MAP_LONGEST_VARIABLE};
    struct template_span own = {.name = rule->name};
    int result = expand(run, rule, &value, &own);
    run->expanded += value.size;
    const char *copy = result < 0 ? NULL : arena_copy(&run->arena, value.data, value.size);
    buffer_release(&value);
    if (result < 0 && run->preview)
        return 0;
    if (result < 0) {
        error_set(run->error, "template %.80s %s", rule->name, run->error->text);
        return map_blame(rule->origin, run->error);
    }
    const char *kept = copy ? arena_copy(&run->arena, copy + own.start, own.end - own.start) : NULL;
    if (!kept)
        return error_no_memory(run->error);
    draft_set_around(&run->draft, rule, copy, kept,
                     own.found ? separator_beside(copy, &own) : NULL);
    return 0;
}

static int apply(struct evaluation *run, const struct map_rule *rule)
{
    switch (rule->kind) {
    case MAP_SET:
    case MAP_FORWARD:
        if (!map_is_excepted(rule, &run->excepts))
            draft_set(&run->draft, rule, rule->value);
        return 0;
    case MAP_DEFAULT:
        draft_default(&run->draft, rule);
        return 0;
    case MAP_UNSET:
        if (fact_named(rule->name) == FACT_NONE)
            draft_unset(&run->draft, rule);
        return 0;
    case MAP_PREPEND:
    case MAP_APPEND:
        draft_extend(&run->draft, rule);
        return 0;
    case MAP_TEMPLATE:
        return apply_template(run, rule);
    default:
        return 0; /* the others don't act in turn */
    }
}

static int apply_rules(struct evaluation *run)
{
    const struct map *map = run->map;
    map_collect_globs(map, MAP_EXCEPT, &run->excepts);
    for (size_t i = 0; map_has(map, MAP_CLEAN) && i < map->rule_count; i++)
        if (map->rules[i].kind == MAP_CLEAN && holds(run, &map->rules[i]))
            draft_clean(&run->draft, &map->rules[i]);
    for (size_t i = 0; i < map->rule_count; i++)
        if (holds(run, &map->rules[i]) && apply(run, &map->rules[i]) < 0)
            return -1;
    return draft_commit(&run->draft, run->observer, run->preview, run->error);
}

static void report_facts(const struct evaluation *run, const struct env *before)
{
    const struct map_observer *observer = run->observer;
    if (run->preview || !observer || !observer->changed)
        return;
    struct env_variable variable;
    for (size_t cursor = 0; env_next(run->view.env, &cursor, &variable);)
        if (fact_named(variable.name) != FACT_NONE)
            observer->changed(observer->arg,
                              &(struct map_change){.name = variable.name, .value = variable.value});
    for (size_t cursor = 0; env_next(before, &cursor, &variable);)
        if (fact_named(variable.name) != FACT_NONE && !env_get(run->view.env, variable.name))
            observer->changed(observer->arg, &(struct map_change){.name = variable.name});
}

static int evaluate(struct evaluation *run, const struct facts *facts, const struct env *before)
{
    if (view_open(&run->view, run->map, facts, before) < 0)
        return error_no_memory(run->error);
    run->draft = (struct draft){.map = run->map,
                                .env = run->view.env,
                                .own_variables = facts ? facts->own_variables : NULL};
    if (judge_scopes(run) < 0 || apply_rules(run) < 0)
        return -1;
    report_facts(run, before);
    return 0;
}

struct env *map_eval(const struct map *map, const struct facts *facts, const struct env *before,
                     const struct map_observer *observer, struct error *error)
{
    struct evaluation run = {.map = map, .observer = observer, .preview = !facts, .error = error};
    int result = evaluate(&run, facts, before);
    if (draft_release(&run.draft) + globs_release(&run.excepts) < 0)
        result = error_no_memory(error);
    struct env *after = NULL;
    if (result == 0) {
        after = run.view.env;
        run.view.env = NULL;
    }
    view_close(&run.view);
    arena_release(&run.arena);
    return after;
}
