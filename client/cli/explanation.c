#include "client/cli/explanation.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/report.h"
#include "client/cli/shown_variable.h"
#include "proto/map/fact_names.h"
#include "proto/map/secrets.h"
#include "proto/map/undo.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    SHORTEST_SECRET = 4 /* a shorter text stands in other values by chance */
};

struct stage {
    const struct map *map;
    char *label;
    struct env *result;
    bool *scope_holds;
    struct stage *inner;
};

struct decision {
    const char *name;
    const struct map_rule *rule;
    const struct stage *stage;
    struct decision *next;
};

struct explanation {
    struct facts facts;
    struct env *start;
    struct stage *outermost;
    struct stage *innermost;
    struct table by_name;
    struct decision *first;
    struct decision *last;
    struct secrets secrets;
    bool shows_guessed;
    bool masked_guessed;
};

struct explanation *explanation_create(const struct facts *facts, const struct env *start)
{
    struct explanation *explanation = xcalloc(1, sizeof *explanation);
    explanation->facts = *facts;
    explanation->start = check_oom(env_copy(start));
    return explanation;
}

void explanation_destroy(struct explanation *explanation)
{
    for (struct stage *stage = explanation->outermost, *inner; stage; stage = inner) {
        inner = stage->inner;
        env_destroy(stage->result);
        free(stage->label);
        free(stage->scope_holds);
        free(stage);
    }
    for (struct decision *decision = explanation->first, *next; decision; decision = next) {
        next = decision->next;
        free((char *)decision->name);
        free(decision);
    }
    table_release(&explanation->by_name);
    secrets_release(&explanation->secrets);
    env_destroy(explanation->start);
    free(explanation);
}

static void note_change(void *arg, const struct map_change *change)
{
    struct explanation *explanation = arg;
    if (!change->rule)
        return;
    struct decision *decision = table_get(&explanation->by_name, change->name);
    if (!decision) {
        decision = xcalloc(1, sizeof *decision);
        decision->name = xstrdup(change->name);
        check_oom_status(table_put(&explanation->by_name, decision->name, decision));
        *(explanation->last ? &explanation->last->next : &explanation->first) = decision;
        explanation->last = decision;
    }
    decision->rule = change->rule;
    decision->stage = explanation->innermost;
}

static void note_scope(void *arg, size_t scope)
{
    struct explanation *explanation = arg;
    explanation->innermost->scope_holds[scope] = true;
}

static struct env *result_of(const struct explanation *explanation)
{
    return explanation->innermost ? explanation->innermost->result : explanation->start;
}

int explanation_apply(struct explanation *explanation, const struct map *map, const char *label,
                      struct error *error)
{
    const struct env *before = result_of(explanation);
    struct stage *stage = xcalloc(1, sizeof *stage);
    stage->map = map;
    stage->label = label ? xstrdup(label) : NULL;
    stage->scope_holds = xcalloc(map_scope_count(map) + 1, sizeof(bool));
    explanation->facts.follows_outer_map = explanation->innermost;
    *(explanation->innermost ? &explanation->innermost->inner : &explanation->outermost) = stage;
    explanation->innermost = stage;

    struct map_observer observer = {note_change, note_scope, explanation};
    stage->result = map_eval(map, &explanation->facts, before, &observer, error);
    return stage->result ? 0 : -1;
}

int explanation_check_size(struct explanation *explanation, struct error *error)
{
    return exec_check_size(NULL, check_oom(env_array(result_of(explanation))), error);
}

static void find_secrets(struct explanation *explanation)
{
    /* Twice, since an outer template may read what only an inner map calls secret. */
    for (int pass = 0; pass < 2; pass++)
        for (const struct stage *stage = explanation->outermost; stage; stage = stage->inner)
            secrets_collect(&explanation->secrets, stage->map);
}

/* A script may have built the value from a secret of this shell. */
static enum secrecy judge_parts(struct explanation *explanation, const char *value)
{
    enum secrecy greatest = SECRECY_NONE;
    struct env_variable own;
    for (size_t cursor = 0; env_next(explanation->start, &cursor, &own);) {
        if (strlen(own.value) < SHORTEST_SECRET || !strstr(value, own.value))
            continue;
        enum secrecy secrecy = secrets_judge(&explanation->secrets, own.name, own.value);
        greatest = secrecy > greatest ? secrecy : greatest;
    }
    return greatest;
}

static bool must_mask(struct explanation *explanation, const char *name, const char *value,
                      const struct decision *decision)
{
    enum secrecy secrecy = secrets_judge(&explanation->secrets, name, value);
    if (decision && decision->rule->origin.file && !decision->rule->origin.line &&
        secrecy != SECRECY_DECLARED) {
        enum secrecy of_parts = judge_parts(explanation, value);
        secrecy = of_parts > secrecy ? of_parts : secrecy;
    }
    if (secrecy == SECRECY_DECLARED)
        return true;
    /* An undo record holds the earlier values of other variables. */
    bool guessed = secrecy == SECRECY_GUESSED || strstr(name, UNDO_PREFIX);
    if (!guessed || explanation->shows_guessed)
        return false;
    explanation->masked_guessed = true;
    return true;
}

/* `rows` is the JSON array to add to, or NULL to print. */
static void show(struct explanation *explanation, json_t *rows, const char *name,
                 const char *reason, const struct decision *decision)
{
    const char *value = env_get(result_of(explanation), name);
    bool secret = value && must_mask(explanation, name, value, decision);
    struct shown_variable shown = {name, secret ? NULL : value, secret, .reason = reason};
    if (decision) {
        shown.rule = decision->rule;
        shown.map = decision->stage->label;
    }
    if (rows)
        json_array_append_new(rows, shown_variable_json(&shown));
    else
        shown_variable_print(&shown);
}

static const char *reason_for_fact(const char *name, const struct explanation_style *style)
{
    bool derived = fact_is_of_roles(fact_named(name));
    return derived || text_is_one_of(name, style->given) ? "fact" : "assumed fact";
}

static void show_variables(struct explanation *explanation, const struct explanation_style *style,
                           json_t *rows)
{
    const struct env *result = result_of(explanation);
    for (const struct decision *each = explanation->first; each; each = each->next) {
        /* All that clean removes would drown the rest. */
        if (style->all || each->rule->kind != MAP_CLEAN)
            show(explanation, rows, each->name, map_kind_name(each->rule->kind), each);
    }
    struct env_variable variable;
    for (size_t cursor = 0; env_next(result, &cursor, &variable);)
        if (fact_named(variable.name) != FACT_NONE)
            show(explanation, rows, variable.name, reason_for_fact(variable.name, style), NULL);
    for (size_t cursor = 0; style->all && env_next(result, &cursor, &variable);)
        if (fact_named(variable.name) == FACT_NONE &&
            !table_get(&explanation->by_name, variable.name))
            show(explanation, rows, variable.name, "inherited", NULL);
}

static void show_other_scopes(const struct explanation *explanation, json_t *scopes)
{
    for (const struct stage *stage = explanation->outermost; stage; stage = stage->inner) {
        for (size_t i = 0; i < map_scope_count(stage->map); i++) {
            if (stage->scope_holds[i])
                continue;
            struct buffer text = {0};
            map_describe_scope(stage->map, i, &text);
            struct error line;
            error_set(&line, "%s", buffer_text(&text));
            buffer_release(&text);
            if (scopes)
                json_array_append_new(scopes, report_string(line.text));
            else
                printf("# not for this rank: %s\n", line.text);
        }
    }
}

static json_int_t count_cleaned(const struct explanation *explanation)
{
    json_int_t count = 0;
    for (const struct decision *each = explanation->first; each; each = each->next)
        count += each->rule->kind == MAP_CLEAN;
    return count;
}

void explanation_print(struct explanation *explanation, const struct explanation_style *style)
{
    find_secrets(explanation);
    explanation->shows_guessed = style->show_secrets;
    json_t *rows = style->json ? check_oom(json_array()) : NULL;
    json_t *scopes = style->json ? check_oom(json_array()) : NULL;
    json_int_t cleaned = count_cleaned(explanation);
    show_variables(explanation, style, rows);
    show_other_scopes(explanation, scopes);
    if (!style->json) {
        if (cleaned > 0 && !style->all)
            printf("# clean removes %lld more; --all lists them\n", cleaned);
        if (explanation->masked_guessed)
            puts("# values that look like secrets are masked; --show-secrets shows them");
        return;
    }
    json_t *whole =
        check_oom(json_pack("{s:i, s:o, s:o, s:I}", "rank", explanation->facts.rank, "variables",
                            rows, "other_scopes", scopes, "cleaned", cleaned));
    report_print_json(whole);
}
