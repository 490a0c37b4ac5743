/* The evaluator reports only each variable's last rule. What a value depends on is found by a walk
 * over the rules that held. */
#include "proto/map/trace.h"

#include <string.h>

#include "proto/map/eval.h"
#include "proto/map/map.private.h"
#include "proto/map/template.h"
#include "proto/map/undo.h"
#include "proto/util/bitset.h"

/* A shorter text turns up in other values by chance. A guess may also be a switch such as "false".
 */
enum {
    MIN_DECLARED_LENGTH = 4,
    MIN_GUESSED_LENGTH = 6,
};

enum {
    MAX_RECIPE_LENGTH = 4096 /* past this, a recipe starts anew with the latest rule */
};

struct secret_value {
    const char *text;
    enum secrecy secrecy;
};

/* What the rule that is being walked has read so far. */
struct dependence {
    struct trace *trace;
    const struct map_rule *rule;
    const struct map_rule *per_rank;
    const char *inherits;
    bool reads_itself;
};

static struct decision *find_or_add_decision(struct trace *trace, const char *name)
{
    struct decision *decision = table_get(&trace->by_name, name);
    if (decision)
        return decision;
    decision = arena_alloc(&trace->arena, sizeof *decision);
    char *copy = arena_strdup(&trace->arena, name);
    if (!decision || !copy || table_put(&trace->by_name, copy, decision) < 0) {
        trace->failed = true;
        return NULL;
    }
    *decision = (struct decision){.name = copy};
    return decision;
}

bool trace_rule_holds(const struct traced_map *traced, const struct map_rule *rule)
{
    const struct buffer *matched = &traced->matched_scopes;
    return !rule->scope || bitset_has(matched->data, matched->size, rule->scope->number - 1);
}

static void note_inherited(struct dependence *dependence, const char *name)
{
    if (name && (!dependence->inherits || strcmp(name, dependence->rule->name) == 0))
        dependence->inherits = arena_strdup(&dependence->trace->arena, name);
}

static int note_read(void *arg, const char *name, struct error *error)
{
    struct dependence *dependence = arg;
    struct trace *trace = dependence->trace;
    const struct decision *earlier = table_get(&trace->by_name, name);
    if (earlier && !dependence->rule->reads_original) {
        dependence->reads_itself |= strcmp(name, dependence->rule->name) == 0;
        if (earlier->per_rank)
            dependence->per_rank = earlier->per_rank;
        note_inherited(dependence, earlier->inherits);
    } else {
        if (varying_classify(&trace->varying, name) != VARIES_NEVER)
            dependence->per_rank = dependence->rule;
        if (fact_from_name(name) == FACT_NONE)
            note_inherited(dependence, name);
    }
    return 0;
}

static void extend_recipe(struct trace *trace, struct decision *decision,
                          const struct map_rule *rule, bool reads_itself)
{
    const char *earlier = reads_itself ? decision->recipe : NULL;
    decision->recipe = map_rule_expands(rule) || earlier ? rule->value : NULL;
    if (!earlier || strlen(earlier) > MAX_RECIPE_LENGTH)
        return;
    struct buffer text = {0};
    buffer_format(&text, "%s, then %s", earlier, rule->value);
    decision->recipe = text.failed ? NULL : arena_strdup(&trace->arena, text.data);
    trace->failed |= !decision->recipe;
    buffer_release(&text);
}

static void note_dependence(struct trace *trace, const struct map_rule *rule)
{
    struct error unused;
    struct dependence dependence = {trace, rule, rule->scope ? rule : NULL, NULL, false};
    if (rule->kind == MAP_DEFAULT) {
        if (table_get(&trace->by_name, rule->name))
            return;
        dependence.inherits = rule->name;
    }
    if (map_kind_extends_list(rule->kind))
        note_read(&dependence, rule->name, &unused);
    if (map_rule_expands(rule))
        template_scan(rule->value, note_read, &dependence, &unused);

    struct decision *decision = find_or_add_decision(trace, rule->name);
    if (!decision)
        return;
    /* A default that the rank has no use for leaves the variable as every rank inherits it. */
    bool is_unused = rule->kind == MAP_DEFAULT && env_get(trace->before, rule->name);
    decision->spares_own = is_unused && dependence.per_rank;
    decision->per_rank = is_unused ? NULL : dependence.per_rank;
    decision->inherits = dependence.inherits;
    if (!is_unused)
        extend_recipe(trace, decision, rule, dependence.reads_itself);
}

static void walk_rules(struct trace *trace, const struct traced_map *traced)
{
    for (size_t i = 0; i < map_rule_count(traced->map); i++) {
        const struct map_rule *rule = map_rule_at(traced->map, i);
        bool gives_value =
            map_kind_has_value(rule->kind) && rule->kind != MAP_ROLE && rule->kind != MAP_FALLBACK;
        if (gives_value && trace_rule_holds(traced, rule))
            note_dependence(trace, rule);
    }
}

/* The evaluator has matched every scope before it reports the first change. */
struct observation {
    struct trace *trace;
    bool has_walked;
};

static void on_scope(void *arg, size_t scope)
{
    struct trace *trace = ((struct observation *)arg)->trace;
    trace->failed |= bitset_add(&trace->innermost->matched_scopes, scope) < 0;
}

static void walk_once(struct observation *observation)
{
    if (!observation->has_walked)
        walk_rules(observation->trace, observation->trace->innermost);
    observation->has_walked = true;
}

static void on_change(void *arg, const struct map_change *change)
{
    struct observation *observation = arg;
    struct trace *trace = observation->trace;
    if (!change->rule)
        return;
    walk_once(observation);
    struct decision *decision = find_or_add_decision(trace, change->name);
    if (!decision)
        return;
    if (!decision->rule)
        STAILQ_INSERT_TAIL(&trace->decisions, decision, link);
    decision->rule = change->rule;
    decision->map = trace->innermost;
    if (!change->value) {
        decision->per_rank = change->rule->scope ? change->rule : NULL;
        decision->inherits = decision->recipe = NULL;
    }
}

int trace_apply(struct trace *trace, const struct map *map, const char *label,
                const struct facts *facts, const struct env *before, struct error *error)
{
    struct traced_map *traced = arena_alloc(&trace->arena, sizeof *traced);
    if (!traced)
        return error_no_memory(error);
    *traced = (struct traced_map){.map = map, .label = label, .outer = trace->innermost};
    struct facts own_facts = facts ? *facts : FACTS_NONE;
    if (traced->outer) {
        before = traced->outer->result;
        own_facts.follows_outer_map = true;
    } else {
        trace->before = before;
        STAILQ_INIT(&trace->maps);
        STAILQ_INIT(&trace->decisions);
    }
    STAILQ_INSERT_TAIL(&trace->maps, traced, link);
    trace->innermost = traced;

    struct observation observation = {trace, false};
    struct map_observer observer = {on_change, on_scope, &observation};
    traced->result = map_eval(map, facts ? &own_facts : NULL, before, &observer, error);
    if (!traced->result)
        return -1;
    walk_once(&observation);
    return trace->failed ? error_no_memory(error) : 0;
}

int trace_apply_all(struct trace *trace, const struct map *const *maps, size_t count,
                    const struct facts *facts, const struct env *before, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (trace_apply(trace, maps[i], NULL, facts, before, error) < 0)
            return -1;
    return 0;
}

void trace_release(struct trace *trace)
{
    for (struct traced_map *traced = trace->innermost; traced; traced = traced->outer) {
        env_destroy(traced->result);
        buffer_release(&traced->matched_scopes);
    }
    table_release(&trace->by_name);
    secrets_release(&trace->secrets);
    buffer_release(&trace->secret_values);
    varying_release(&trace->varying);
    arena_release(&trace->arena);
    *trace = (struct trace){0};
}

const struct decision *trace_decision(const struct trace *trace, const char *name)
{
    const struct decision *decision = table_get(&trace->by_name, name);
    return decision && decision->rule ? decision : NULL;
}

bool trace_spares_own(const struct trace *trace, const char *name)
{
    const struct decision *decision = table_get(&trace->by_name, name);
    return decision && decision->spares_own;
}

bool trace_names(const struct trace *trace, const char *name)
{
    return table_get(&trace->by_name, name);
}

static void add_secret_value(struct trace *trace, const char *name, const char *value)
{
    struct secret_value secret = {value, secrets_classify(&trace->secrets, name, value)};
    if (secret.secrecy == SECRECY_NONE && secrets_guess_from_value(value))
        secret.secrecy = SECRECY_GUESSED;
    size_t min_length =
        secret.secrecy == SECRECY_DECLARED ? MIN_DECLARED_LENGTH : MIN_GUESSED_LENGTH;
    if (secret.secrecy != SECRECY_NONE && strlen(value) >= min_length)
        buffer_append(&trace->secret_values, &secret, sizeof secret);
}

static void collect_secrets(struct trace *trace)
{
    const struct traced_map *traced;
    struct env_variable variable;
    /* It takes two passes, since an outer template may read what only an inner map calls secret. */
    for (int pass = 0; pass < 2; pass++)
        for (traced = STAILQ_FIRST(&trace->maps); traced; traced = STAILQ_NEXT(traced, link))
            secrets_collect(&trace->secrets, traced->map);

    /* A secret that a rule has removed or replaced may still be part of another variable. */
    for (size_t cursor = 0; env_next(trace->before, &cursor, &variable);)
        add_secret_value(trace, variable.name, variable.value);
    const struct decision *decision;
    for (decision = STAILQ_FIRST(&trace->decisions); decision;
         decision = STAILQ_NEXT(decision, link)) {
        const char *value = env_get(decision->map->result, decision->name);
        if (value)
            add_secret_value(trace, decision->name, value);
    }
    trace->knows_secrets = true;
}

enum secrecy trace_secrecy(struct trace *trace, const char *name, const char *value)
{
    if (!trace->knows_secrets)
        collect_secrets(trace);
    if (trace->secret_values.failed)
        return SECRECY_DECLARED;
    enum secrecy secrecy = secrets_classify(&trace->secrets, name, value);
    /* An undo record holds the earlier values of other variables. */
    if (secrecy == SECRECY_NONE && (strstr(name, UNDO_PREFIX) || secrets_guess_from_value(value)))
        secrecy = SECRECY_GUESSED;

    const struct secret_value *secrets = (const void *)trace->secret_values.data;
    for (size_t i = 0; i < trace->secret_values.size / sizeof *secrets; i++)
        if (secrets[i].secrecy > secrecy && strstr(value, secrets[i].text))
            secrecy = secrets[i].secrecy;
    return secrecy;
}

static int refuse_value(struct trace *trace, const struct map_rule *rule, const char *value,
                        struct error *error)
{
    if (!value || (!*value && strcmp(rule->value, MAP_ANY_VALUE) == 0))
        error_set(error, "%.80s is required, but is %s", rule->name, value ? "empty" : "not set");
    else if (trace_secrecy(trace, rule->name, rule->value) != SECRECY_NONE)
        error_set(error, "%.80s is not what is required", rule->name);
    else
        error_set(error, "%.80s is required to match '%.200s', but doesn't", rule->name,
                  rule->value);
    return map_prefix_origin(rule->origin, error);
}

int trace_check_requirements(struct trace *trace, const struct env *env, struct error *error)
{
    const struct traced_map *traced;
    for (traced = STAILQ_FIRST(&trace->maps); traced; traced = STAILQ_NEXT(traced, link)) {
        for (size_t i = 0; i < map_rule_count(traced->map); i++) {
            const struct map_rule *rule = map_rule_at(traced->map, i);
            if (rule->kind != MAP_REQUIRE || !trace_rule_holds(traced, rule))
                continue;
            const char *value = env_get(env, rule->name);
            int met = map_meets_requirement(rule, value);
            if (met < 0)
                return error_no_memory(error);
            if (!met)
                return refuse_value(trace, rule, value, error);
        }
    }
    return 0;
}
