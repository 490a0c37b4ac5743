/* Tests each scope once, and then hands the rules that hold to a draft. The view keeps the
 * rank's own environment until the draft is committed to it. The last part of the file observes
 * an evaluation to write its undo record. */
#include "proto/map/eval.h"

#include <string.h>
#include <sys/param.h>

#include "proto/map/builtin.h"
#include "proto/map/draft.h"
#include "proto/map/map.private.h"
#include "proto/map/scope.h"
#include "proto/map/secrets.h"
#include "proto/map/template.h"
#include "proto/map/undo.h"
#include "proto/map/view.h"
#include "proto/util/bitset.h"
#include "proto/util/text.h"

enum {
    MAX_HARMLESS_PART_LENGTH = 4, /* of a secret, to show in a message */
    MAX_REMARK_SHOWN = 200,
};

enum eval_purpose {
    FOR_RANK,
    FOR_PREVIEW,
    FOR_SURVEY, /* for a rank that lacks its facts about hardware */
    FOR_COMMAND,
    FOR_CHECK, /* as for a command, but a rank may have what the head lacks */
};

struct evaluation {
    const struct map *map;
    const struct map_observer *observer;
    enum eval_purpose purpose;
    const bool *omitted; /* by rule; may be NULL */
    struct view view;
    struct draft draft;
    struct globs excepts;
    struct arena arena;
    bool *scope_holds;           /* by number */
    size_t expanded;             /* bytes, from all templates */
    struct table fallbacks;      /* values, by name */
    const struct map_rule *rule; /* that is being expanded */

    /* These are for FOR_SURVEY. */
    bool *needs_gpus;       /* as for map_eval_unplaced */
    bool *scope_needs_gpus; /* by number: it has a gpu= term, and no other term fails */

    /* These are for FOR_COMMAND and FOR_CHECK, where there is no rank. */
    struct globs local_names;   /* builtin_never_forwarded */
    struct table per_rank;      /* by name, the latest rule for it if that was left out */
    bool reads_per_rank;        /* `rule` has read something that differs between ranks */
    bool left_out;              /* some rule was */
    struct env *per_rank_names; /* of map_eval_for_script */
    bool lacks_name;            /* FOR_CHECK has found such a name, and `error` tells of it */

    struct error *error;
};

static bool is_for_head(const struct evaluation *eval)
{
    return eval->purpose == FOR_COMMAND || eval->purpose == FOR_CHECK;
}

static bool passes_over_failures(const struct evaluation *eval)
{
    return eval->purpose == FOR_PREVIEW || eval->purpose == FOR_SURVEY;
}

static int match_scope(struct evaluation *eval, const struct map_scope *scope)
{
    char *text = arena_strdup(&eval->arena, scope->text);
    if (!text)
        return error_no_memory(eval->error);
    enum fact missing = FACT_NONE;
    enum scope_result result = SCOPE_HOLDS;
    if (eval->purpose != FOR_PREVIEW)
        result = scope_match(text, eval->view.facts, eval->view.role, &missing);
    if (eval->purpose == FOR_SURVEY)
        eval->scope_needs_gpus[scope->number] =
            result == SCOPE_UNDECIDED && scope_has_key(scope->text, "gpu=");
    if (result == SCOPE_UNDECIDED && eval->purpose == FOR_RANK) {
        view_explain_fact(&eval->view, missing, eval->error);
        error_prefix(eval->error, "the scope %.200s ", scope->text);
        return map_prefix_origin(scope->origin, eval->error);
    }
    eval->scope_holds[scope->number] = result == SCOPE_HOLDS;
    if (result == SCOPE_HOLDS && eval->observer && eval->observer->scope_matched)
        eval->observer->scope_matched(eval->observer->arg, scope->number - 1);
    return 0;
}

static int match_scopes(struct evaluation *eval)
{
    size_t count = eval->map->scope_count + 1;
    eval->scope_holds = arena_alloc(&eval->arena, 2 * count * sizeof(bool));
    if (!eval->scope_holds)
        return error_no_memory(eval->error);
    eval->scope_needs_gpus = eval->scope_holds + count;
    if (is_for_head(eval))
        return 0;
    for (size_t i = 0; i < eval->map->scope_count; i++)
        if (match_scope(eval, eval->map->scopes[i]) < 0)
            return -1;
    return 0;
}

static bool rule_holds(const struct evaluation *eval, const struct map_rule *rule)
{
    if (is_for_head(eval))
        return !rule->scope && rule->kind != MAP_CLEAN;
    return !rule->scope || eval->scope_holds[rule->scope->number];
}

static const char *look_up_variable(void *arg, const char *name)
{
    struct evaluation *eval = arg;
    const char *value;
    if (fact_from_name(name) != FACT_NONE) {
        eval->reads_per_rank = true;
        return env_get(eval->view.env, name);
    }
    if (eval->rule->reads_original) {
        value = env_get(eval->view.env, name);
    } else if (!draft_look_up(&eval->draft, name, &value)) {
        value = env_get(eval->view.env, name);
        if (!value)
            value = table_get(&eval->fallbacks, name);
    }
    /* What a left-out rule decides differs between ranks. But a rule for all may extend its own
     * list, even if a rule in a scope extends it too. */
    const struct map_rule *left_out = table_get(&eval->per_rank, name);
    if (left_out && (!left_out->scope || strcmp(name, eval->rule->name) != 0))
        eval->reads_per_rank = true;
    return value;
}

/* Whether `name`, which the rule reads, must not be shown. A "$" in a secret may be no reference
 * at all, and what follows it the rest of the secret. */
static bool may_be_secret(const struct map *map, const struct map_rule *rule, const char *name)
{
    struct globs secrets = {0};
    map_collect_globs(map, MAP_SECRET, &secrets);
    bool declared = globs_match(&secrets, rule->name);
    if (globs_release(&secrets) < 0 || declared)
        return true;
    bool is_harmless = rule->expands && (strlen(name) <= MAX_HARMLESS_PART_LENGTH ||
                                         !strpbrk(name, "abcdefghijklmnopqrstuvwxyz"));
    return secrets_guess(rule->name, rule->value) && !is_harmless;
}

/* Says why the expansion failed, in words that follow the rule's name. Returns -1. */
static int explain_unset(struct evaluation *eval, const struct expansion *expansion)
{
    const struct map_rule *rule = eval->rule;
    const char *name = expansion->unset;
    if (!*name)
        return error_set(eval->error, "%s", expansion->fault.text);
    bool is_fact = fact_from_name(name) != FACT_NONE;
    const char *dollar =
        rule->expands ? "put the value in single quotes to keep a $" : "write $$ for a dollar sign";
    if (expansion->remark && !is_fact)
        return error_set(eval->error, "needs %s, which has no value%s%.*s", name,
                         expansion->remark_length ? ": " : "",
                         MIN(expansion->remark_length, MAX_REMARK_SHOWN), expansion->remark);
    if (!is_fact && may_be_secret(eval->map, rule, name))
        return error_set(eval->error, "reads a variable that is not set; %s", dollar);
    if (strcmp(name, "HOSTNAME") == 0)
        return error_set(eval->error, "reads HOSTNAME, which is not set; use $RANKENV_HOST");
    if (view_explain_variable(&eval->view, name, eval->error))
        return -1;
    if (rule->expands)
        return error_set(eval->error,
                         "reads %s, which is not set; %s, as in %.80s='...', or write ${%s:-} if "
                         "it may be unset",
                         name, dollar, rule->name, name);
    return error_set(eval->error, "reads %s, which is not set; give a fallback with ${%s:-TEXT}",
                     name, name);
}

static int prefix_with_rule(struct evaluation *eval)
{
    const struct map_rule *rule = eval->rule;
    error_prefix(eval->error, "%s%.80s ", rule->expands ? "" : "template ", rule->name);
    return map_prefix_origin(rule->origin, eval->error);
}

/* Leaves a rule out on the head, and notes that its variable is the ranks' to decide. */
static int leave_to_ranks(struct evaluation *eval, const struct map_rule *rule)
{
    eval->left_out = true;
    if (*rule->name && table_put(&eval->per_rank, rule->name, (void *)rule) < 0)
        return error_no_memory(eval->error);
    return 0;
}

/* Deals with a template that reads an unset variable. Returns 0 if the rule is only passed over. */
static int handle_unset(struct evaluation *eval, const struct expansion *expansion)
{
    const char *removed;
    if (passes_over_failures(eval))
        return 0;
    bool was_removed = draft_look_up(&eval->draft, expansion->unset, &removed);
    /* A launcher's variable comes with the ranks. A template is made for those, and may well read
     * what only their nodes have. */
    if (is_for_head(eval) && !was_removed &&
        (!eval->rule->expands || globs_match(&eval->local_names, expansion->unset)))
        return leave_to_ranks(eval, eval->rule);
    if (eval->purpose != FOR_CHECK || was_removed) {
        explain_unset(eval, expansion);
        return prefix_with_rule(eval);
    }
    if (!eval->lacks_name && !expansion->remark) {
        explain_unset(eval, expansion);
        prefix_with_rule(eval);
        eval->lacks_name = true;
    }
    return leave_to_ranks(eval, eval->rule);
}

static bool is_over_limit(const struct evaluation *eval)
{
    return eval->expanded + eval->draft.joined_bytes > MAP_MAX_BYTES;
}

static int check_size(struct evaluation *eval, const struct buffer *value)
{
    if (value->failed ||
        map_variable_size(strlen(eval->rule->name), value->size) > MAP_MAX_VARIABLE_LENGTH)
        return error_set(eval->error, "expands to over Linux's limit of 128 KiB for one variable");
    if (is_over_limit(eval))
        return error_set(eval->error, "takes what the map expands to over the limit of 16 MiB");
    return 0;
}

/* `kept` and `separator` are as for draft_set. */
static void give_value(struct evaluation *eval, const struct map_rule *rule, const char *value,
                       const char *kept, const char *separator)
{
    if (map_kind_extends_list(rule->kind)) {
        draft_extend(&eval->draft, rule, value);
        return;
    }
    if (rule->kind == MAP_DEFAULT)
        draft_set(&eval->draft, rule, value, value, NULL);
    else
        draft_set(&eval->draft, rule, value, kept, separator);
    /* A value that doesn't build on the old one is the same for all ranks again. */
    if (!kept)
        table_remove(&eval->per_rank, rule->name);
}

static int use_expansion(struct evaluation *eval, const struct expansion *expansion)
{
    eval->expanded += expansion->text.size;
    if (check_size(eval, &expansion->text) < 0)
        return passes_over_failures(eval) ? 0 : prefix_with_rule(eval);
    const char *value = arena_copy(&eval->arena, expansion->text.data, expansion->text.size);
    if (!value)
        return error_no_memory(eval->error);
    const char *kept = arena_copy(&eval->arena, value + expansion->own_start,
                                  expansion->own_end - expansion->own_start);
    if (!kept)
        return error_no_memory(eval->error);
    give_value(eval, eval->rule, value, expansion->reads_own ? kept : NULL, expansion->separator);
    return 0;
}

static int apply_expanding(struct evaluation *eval, const struct map_rule *rule)
{
    struct expansion expansion = {.look_up = look_up_variable,
                                  .arg = eval,
                                  .own_name = rule->name,
                                  .own_is_optional = !rule->reads_original,
                                  .text.cap = MAP_MAX_VARIABLE_LENGTH};
    if (passes_over_failures(eval) && is_over_limit(eval))
        return 0;
    eval->rule = rule;
    eval->reads_per_rank = false;
    int result = template_expand(rule->value, &expansion);
    if (is_for_head(eval) && eval->reads_per_rank)
        result = leave_to_ranks(eval, rule);
    else if (result < 0)
        result = handle_unset(eval, &expansion);
    else
        result = use_expansion(eval, &expansion);
    buffer_release(&expansion.text);
    return result;
}

static int apply_rule(struct evaluation *eval, const struct map_rule *rule)
{
    if (rule->kind == MAP_FALLBACK) {
        if (table_put(&eval->fallbacks, rule->name, (void *)rule->value) < 0)
            return error_no_memory(eval->error);
        return 0;
    }
    if (rule->kind == MAP_UNSET) {
        if (fact_from_name(rule->name) == FACT_NONE)
            draft_unset(&eval->draft, rule);
        return 0;
    }
    /* Clean and the global rules have had their effect already, or have none here. */
    if (!map_kind_has_value(rule->kind) || rule->kind == MAP_ROLE)
        return 0;
    if (map_is_excepted(rule, &eval->excepts))
        return 0;
    if (rule->kind == MAP_DEFAULT && draft_has(&eval->draft, rule->name))
        return 0;
    if (map_rule_expands(rule))
        return apply_expanding(eval, rule);
    give_value(eval, rule, rule->value, NULL, NULL);
    return 0;
}

static int stop_at_gpu_fact(void *arg, const char *name, struct error *error)
{
    return map_need_of_hardware(fact_from_name(name)) == MAP_NEEDS_GPUS ? -1 : 0;
}

static bool rule_needs_gpus(const struct evaluation *eval, const struct map_rule *rule)
{
    struct error unused;
    if (rule->scope && eval->scope_needs_gpus[rule->scope->number])
        return true;
    return rule_holds(eval, rule) && map_rule_expands(rule) &&
           template_scan(rule->value, stop_at_gpu_fact, NULL, &unused) < 0;
}

static int apply_rules(struct evaluation *eval)
{
    const struct map *map = eval->map;
    map_collect_globs(map, MAP_EXCEPT, &eval->excepts);
    if (map_has_kind(map, MAP_CLEAN))
        for (size_t i = 0; i < map->rule_count; i++)
            if (map->rules[i].kind == MAP_CLEAN && rule_holds(eval, &map->rules[i]))
                draft_clean(&eval->draft, &map->rules[i]);

    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        int result = 0;
        if (map_kind_uses_result(rule->kind) || (eval->omitted && eval->omitted[i]))
            continue;
        if (eval->needs_gpus && rule_needs_gpus(eval, rule)) {
            *eval->needs_gpus = true;
            break;
        }
        if (rule_holds(eval, rule))
            result = apply_rule(eval, rule);
        else if (is_for_head(eval))
            result = leave_to_ranks(eval, rule);
        if (result < 0)
            return -1;
    }

    struct map_observer observer = {0};
    if (eval->observer)
        observer = *eval->observer;
    return draft_commit(&eval->draft, observer.changed, observer.arg, passes_over_failures(eval),
                        eval->error);
}

/* A rank's requirements are checked by trace.h, after all its maps. A command on the head leaves
 * those that it doesn't meet to its ranks, whose nodes may have the variable. */
static void leave_unmet_requirements(struct evaluation *eval)
{
    if (!is_for_head(eval) || !map_has_kind(eval->map, MAP_REQUIRE))
        return;
    for (size_t i = 0; i < eval->map->rule_count; i++) {
        const struct map_rule *rule = &eval->map->rules[i];
        if (rule->kind == MAP_REQUIRE &&
            map_meets_requirement(rule, env_get(eval->view.env, rule->name)) <= 0)
            eval->left_out = true;
    }
}

static void report_facts(const struct evaluation *eval, const struct env *before)
{
    const struct map_observer *observer = eval->observer;
    if (eval->purpose != FOR_RANK || !observer || !observer->changed)
        return;
    struct env_variable variable;
    for (size_t cursor = 0; env_next(eval->view.env, &cursor, &variable);)
        if (fact_from_name(variable.name) != FACT_NONE)
            observer->changed(observer->arg,
                              &(struct map_change){.name = variable.name, .value = variable.value});
    for (size_t cursor = 0; env_next(before, &cursor, &variable);)
        if (fact_from_name(variable.name) != FACT_NONE && !env_get(eval->view.env, variable.name))
            observer->changed(observer->arg, &(struct map_change){.name = variable.name});
}

static int open_view(struct evaluation *eval, const struct facts *facts, const struct env *before)
{
    if (!is_for_head(eval))
        return view_open(&eval->view, eval->map, facts, before);
    /* The command may run in a rank, whose facts stay. */
    eval->view = (struct view){.map = eval->map, .env = env_copy(before)};
    globs_add_all(&eval->local_names, builtin_never_forwarded);
    return eval->view.env ? 0 : -1;
}

static int load_per_rank_names(struct evaluation *eval)
{
    static const struct map_rule of_outer_map;
    struct env_variable variable;
    for (size_t cursor = 0; env_next(eval->per_rank_names, &cursor, &variable);) {
        char *name = arena_strdup(&eval->arena, variable.name);
        if (!name || table_put(&eval->per_rank, name, (void *)&of_outer_map) < 0)
            return error_no_memory(eval->error);
    }
    return 0;
}

static void store_per_rank_names(struct evaluation *eval)
{
    for (size_t i = 0; i < eval->map->rule_count; i++) {
        const struct map_rule *rule = &eval->map->rules[i];
        if (*rule->name)
            env_set(eval->per_rank_names, rule->name,
                    table_get(&eval->per_rank, rule->name) ? "" : NULL);
    }
}

/* Leaves the new environment in the view. */
static int evaluate_map(struct evaluation *eval, const struct facts *facts,
                        const struct env *before)
{
    if (open_view(eval, facts, before) < 0)
        return error_no_memory(eval->error);
    eval->draft = (struct draft){.map = eval->map,
                                 .env = eval->view.env,
                                 .own_variables = facts ? facts->own_variables : NULL};
    if (match_scopes(eval) < 0)
        return -1;
    if (eval->per_rank_names && load_per_rank_names(eval) < 0)
        return -1;
    if (apply_rules(eval) < 0)
        return -1;
    if (eval->per_rank_names)
        store_per_rank_names(eval);
    leave_unmet_requirements(eval);
    report_facts(eval, before);
    return 0;
}

static struct env *evaluate_and_release(struct evaluation *eval, const struct facts *facts,
                                        const struct env *before)
{
    int result = evaluate_map(eval, facts, before);
    bool out_of_memory = draft_release(&eval->draft) < 0;
    out_of_memory |= globs_release(&eval->excepts) < 0;
    out_of_memory |= globs_release(&eval->local_names) < 0;
    if (out_of_memory)
        result = error_no_memory(eval->error);
    struct env *after = NULL;
    if (result == 0) {
        after = eval->view.env;
        eval->view.env = NULL;
    }
    view_close(&eval->view);
    table_release(&eval->fallbacks);
    table_release(&eval->per_rank);
    arena_release(&eval->arena);
    return after;
}

struct env *map_eval(const struct map *map, const struct facts *facts, const struct env *before,
                     const struct map_observer *observer, struct error *error)
{
    struct evaluation eval = {.map = map,
                              .observer = observer,
                              .purpose = facts ? FOR_RANK : FOR_PREVIEW,
                              .error = error};
    return evaluate_and_release(&eval, facts, before);
}

struct env *map_eval_unplaced(const struct map *map, const struct facts *facts,
                              const struct env *before, bool *needs_gpus, struct error *error)
{
    struct evaluation eval = {
        .map = map, .purpose = FOR_SURVEY, .needs_gpus = needs_gpus, .error = error};
    return evaluate_and_release(&eval, facts, before);
}

struct env *map_eval_common(const struct map *map, const struct env *before,
                            const struct map_observer *observer, bool *left_out,
                            struct error *error)
{
    struct evaluation eval = {
        .map = map, .observer = observer, .purpose = FOR_COMMAND, .error = error};
    struct env *after = evaluate_and_release(&eval, NULL, before);
    *left_out = eval.left_out;
    return after;
}

struct env *map_eval_for_script(const struct map *map, const struct env *before,
                                struct env *per_rank, struct error *error)
{
    struct evaluation eval = {
        .map = map, .purpose = FOR_CHECK, .per_rank_names = per_rank, .error = error};
    return evaluate_and_release(&eval, NULL, before);
}

int map_check_names(const struct map *map, const struct env *head, struct error *error)
{
    if (map->reads.count == 0)
        return 0;
    struct evaluation eval = {.map = map, .purpose = FOR_CHECK, .error = error};
    struct env *after = evaluate_and_release(&eval, NULL, head);
    if (!after)
        return -1;
    env_destroy(after);
    return eval.lacks_name;
}

/* The observer that writes an undo record. */
struct undo_recorder {
    const struct map_application *application;
    const struct env *before;
    struct buffer record;
    struct secrets secrets; /* collected when they are first needed */
    bool knows_secrets;
    /* A launcher that the command starts is to inherit nothing of the map, so every change is
     * recorded. But the old value of even a guessed secret is left out. */
    bool for_command;
};

static bool is_read_by_any_map(const struct map_application *application, const char *name)
{
    for (size_t i = 0; i < application->count; i++)
        if (map_reads(application->maps[i], name))
            return true;
    return false;
}

static bool is_secret(struct undo_recorder *recorder, const char *name)
{
    const struct map_application *application = recorder->application;
    if (!recorder->knows_secrets) {
        for (int pass = 0; pass < 2; pass++) /* as secrets_collect asks */
            for (size_t i = 0; i < application->count; i++)
                secrets_collect(&recorder->secrets, application->maps[i]);
        recorder->knows_secrets = true;
    }
    enum secrecy secrecy =
        secrets_classify(&recorder->secrets, name, env_get(recorder->before, name));
    return secrecy >= (recorder->for_command ? SECRECY_GUESSED : SECRECY_DECLARED);
}

static void record_change(void *arg, const struct map_change *change)
{
    struct undo_recorder *recorder = arg;
    if (!change->rule)
        return; /* a fact, which the next hook sets afresh */
    /* An old value that can't matter is left out, so that what --unset or --clean removed is gone.
     */
    if (change->unconditional && !recorder->for_command &&
        !is_read_by_any_map(recorder->application, change->name))
        return;
    const char *before = env_get(recorder->before, change->name);
    if (text_equal(before, change->value))
        return;
    undo_note(&recorder->record,
              &(struct undo_change){.name = change->name,
                                    .before = before,
                                    .after = change->value,
                                    .separator = change->separator,
                                    .kept = change->kept,
                                    .secret = before && is_secret(recorder, change->name)});
}

static void record_scope(void *arg, size_t scope)
{
    struct undo_recorder *recorder = arg;
    bitset_add(recorder->application->matched_scopes, scope);
}

/* Puts the record into `after`, which may be NULL, and releases the recorder. Returns `after`,
 * or destroys it and returns NULL if memory ran out. */
static struct env *store_undo_record(struct undo_recorder *recorder, struct env *after,
                                     struct error *error)
{
    if (after)
        undo_store(after, undo_label(recorder->application->id).text, &recorder->record);
    if (after && recorder->record.failed) {
        error_no_memory(error);
        env_destroy(after);
        after = NULL;
    }
    buffer_release(&recorder->record);
    secrets_release(&recorder->secrets);
    return after;
}

struct env *map_apply(const struct map_application *application, const struct facts *facts,
                      const struct env *before, struct error *error)
{
    struct undo_recorder recorder = {.application = application, .before = before};
    struct map_observer observer = {record_change, record_scope, &recorder};
    struct evaluation eval = {.map = application->maps[application->which],
                              .observer = &observer,
                              .purpose = facts ? FOR_RANK : FOR_PREVIEW,
                              .omitted = application->constant_rules,
                              .error = error};
    return store_undo_record(&recorder, evaluate_and_release(&eval, facts, before), error);
}

struct env *map_apply_common(const struct map_application *application, const struct env *before,
                             bool *left_out, struct error *error)
{
    struct undo_recorder recorder = {
        .application = application, .before = before, .for_command = true};
    struct map_observer observer = {.changed = record_change, .arg = &recorder};
    const struct map *map = application->maps[application->which];
    struct env *after = map_eval_common(map, before, &observer, left_out, error);
    if (after)
        undo_mark_command(after, application->id);
    return store_undo_record(&recorder, after, error);
}
