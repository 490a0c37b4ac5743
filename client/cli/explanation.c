#include "client/cli/explanation.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/report.h"
#include "proto/base/exec.h"
#include "proto/base/program.h"
#include "proto/base/table.h"
#include "proto/base/text.h"
#include "proto/map/fact_names.h"
#include "proto/map/quoting.h"
#include "proto/map/secrets.h"

enum {
    REASON_COLUMN = 40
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
    struct globs secrets;
};

/* One variable as it is shown. */
struct row {
    const char *name;
    const char *value;  /* NULL if it is removed or secret */
    const char *reason; /* a kind of rule, "fact", "assumed fact" or "inherited" */
    bool secret;
    const struct decision *decision;
};

struct explanation *explanation_create(const struct facts *facts, const struct env *start)
{
    struct explanation *explanation = must_calloc(1, sizeof *explanation);
    explanation->facts = *facts;
    explanation->start = must(env_copy(start));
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
    globs_release(&explanation->secrets);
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
        decision = must_calloc(1, sizeof *decision);
        decision->name = must_strdup(change->name);
        must(table_put(&explanation->by_name, decision->name, decision) < 0 ? NULL : decision);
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
    struct stage *stage = must_calloc(1, sizeof *stage);
    stage->map = map;
    stage->label = label ? must_strdup(label) : NULL;
    stage->scope_holds = must_calloc(map_scope_count(map) + 1, sizeof(bool));
    explanation->facts.follows_outer_map = explanation->innermost;
    *(explanation->innermost ? &explanation->innermost->inner : &explanation->outermost) = stage;
    explanation->innermost = stage;

    struct map_observer observer = {note_change, note_scope, explanation};
    stage->result = map_eval(map, &explanation->facts, before, &observer, error);
    return stage->result ? 0 : -1;
}

int explanation_check_size(struct explanation *explanation, struct error *error)
{
    return exec_check_size(NULL, must(env_array(result_of(explanation))), error);
}

static void find_secrets(struct explanation *explanation)
{
    /* Twice, since an outer template may read what only an inner map calls secret. */
    for (int pass = 0; pass < 2; pass++)
        for (const struct stage *stage = explanation->outermost; stage; stage = stage->inner)
            map_collect_secrets(stage->map, &explanation->secrets);
}

static void print_row(const struct row *row)
{
    struct buffer line = {0};
    if (!row->value && !row->secret)
        buffer_add_text(&line, "unset ");
    quoting_write_name(&line, row->name);
    if (row->value) {
        buffer_add_char(&line, '=');
        quoting_write_value(&line, row->value, false);
    } else if (row->secret) {
        buffer_add_text(&line, "=<secret>");
    }
    printf("%-*s  # ", REASON_COLUMN - 2, (char *)must(line.failed ? NULL : line.data));
    buffer_release(&line);
    if (!row->decision) {
        puts(row->reason);
        return;
    }

    const struct map_rule *rule = row->decision->rule;
    const char *label = row->decision->stage->label;
    struct error reason; /* for its escaping: a file may be named anything */
    error_set(&reason, "%s%s%s%s", rule->origin.file ? "" : "command line: ", row->reason,
              rule->scope ? " on " : "", rule->scope ? rule->scope->text : "");
    map_blame(rule->origin, &reason);
    printf("%s%s%s\n", label ? label : "", label ? ": " : "", reason.text);
}

/* JSON holds only UTF-8, so other bytes go under KEY_hex. */
static void put_bytes(json_t *object, const char *key, const char *text)
{
    json_t *string = text ? json_string(text) : NULL;
    json_object_set_new(object, key, string ? string : json_null());
    if (string || !text)
        return;
    struct buffer hex = {0};
    for (; *text; text++)
        buffer_format(&hex, "%02x", (unsigned char)*text);
    char *hex_key = must_format("%s_hex", key);
    json_object_set_new(object, hex_key, must(json_string(hex.failed ? NULL : hex.data)));
    free(hex_key);
    buffer_release(&hex);
}

static json_t *row_as_json(const struct row *row)
{
    const struct map_rule *rule = row->decision ? row->decision->rule : NULL;
    const char *file = rule ? rule->origin.file : NULL;
    json_t *object = must(json_object());
    put_bytes(object, "name", row->name);
    put_bytes(object, "value", row->value);
    json_object_set_new(object, "secret", json_boolean(row->secret));
    put_bytes(object, "rule", row->reason);
    put_bytes(object, "scope", rule && rule->scope ? rule->scope->text : NULL);
    put_bytes(object, "map", rule ? row->decision->stage->label : NULL);
    put_bytes(object, "file", file);
    json_object_set_new(object, "line", file ? json_integer(rule->origin.line) : json_null());
    return object;
}

/* `rows` is the JSON array to add to, or NULL to print. */
static void show(struct explanation *explanation, json_t *rows, const char *name,
                 const char *reason, const struct decision *decision)
{
    struct row row = {name, env_get(result_of(explanation), name), reason, .decision = decision};
    row.secret = row.value &&
                 (globs_match(&explanation->secrets, name) || globs_failed(&explanation->secrets));
    if (row.secret)
        row.value = NULL;
    if (rows)
        json_array_append_new(rows, row_as_json(&row));
    else
        print_row(&row);
}

static const char *reason_for_fact(const char *name, const struct explanation_style *style)
{
    enum fact fact = fact_named(name);
    bool derived = fact == FACT_ROLE || fact == FACT_ROLE_RANK || fact == FACT_ROLE_SIZE;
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
    json_t *rows = style->json ? must(json_array()) : NULL;
    json_t *scopes = style->json ? must(json_array()) : NULL;
    json_int_t cleaned = count_cleaned(explanation);
    show_variables(explanation, style, rows);
    show_other_scopes(explanation, scopes);
    if (!style->json) {
        if (cleaned > 0 && !style->all)
            printf("# clean removes %lld more; --all lists them\n", cleaned);
        return;
    }
    json_t *whole = must(json_pack("{s:i, s:o, s:o, s:I}", "rank", explanation->facts.rank,
                                   "variables", rows, "other_scopes", scopes, "cleaned", cleaned));
    report_print_json(whole);
}
