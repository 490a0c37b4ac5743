/* Judges each scope once, then hands the rules that hold to a draft. The view keeps the rank's own
 * environment until the draft is committed to it. */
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
    MAX_HARMLESS_PART_LENGTH = 4 /* of a secret, to show in a message */
};

enum purpose {
    FOR_RANK,
    FOR_PREVIEW,
    FOR_COMMAND,
    FOR_CHECK, /* as for a command, but a rank may have what the head lacks */
};

struct evaluation {
    const struct map *map;
    const struct map_observer *observer;
    enum purpose purpose;
    struct view view;
    struct draft draft;
    struct globs excepts;
    struct arena arena;
    bool *scope_holds;           /* by number */
    size_t expanded;             /* bytes, from all templates */
    struct table fallbacks;      /* values, by name */
    const struct map_rule *rule; /* that is being expanded */

    /* Where there is no rank: */
    struct globs local_names;
    struct table per_rank; /* names whose latest rule was left out */
    bool reads_per_rank;   /* of `rule` */
    bool left_out;
    bool lacks_name;

    struct error *error;
};

static bool is_for_head(const struct evaluation *run)
{
    return run->purpose == FOR_COMMAND || run->purpose == FOR_CHECK;
}

static int judge_scope(struct evaluation *run, const struct map_scope *scope)
{
    char *text = arena_strdup(&run->arena, scope->text);
    if (!text)
        return error_no_memory(run->error);
    enum fact missing = FACT_NONE;
    enum scope_verdict verdict = SCOPE_HOLDS;
    if (run->purpose == FOR_RANK)
        verdict = scope_judge(text, run->view.facts, run->view.role, &missing);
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
    for (size_t i = 0; !is_for_head(run) && i < run->map->scope_count; i++)
        if (judge_scope(run, run->map->scopes[i]) < 0)
            return -1;
    return 0;
}

static bool holds(const struct evaluation *run, const struct map_rule *rule)
{
    if (is_for_head(run))
        return !rule->scope && rule->kind != MAP_CLEAN;
    return !rule->scope || run->scope_holds[rule->scope->number];
}

static const char *look_up(void *arg, const char *name)
{
    struct evaluation *run = arg;
    const char *value;
    if (fact_named(name) != FACT_NONE) {
        run->reads_per_rank = true;
        return env_get(run->view.env, name);
    }
    if (run->rule->reads_original) {
        value = env_get(run->view.env, name);
    } else if (!draft_look_up(&run->draft, name, &value)) {
        value = env_get(run->view.env, name);
        value = value ? value : table_get(&run->fallbacks, name);
    }
    /* A list may be extended for all, though a scope extends it too. */
    const struct map_rule *left_out = table_get(&run->per_rank, name);
    if (left_out && (!left_out->scope || strcmp(name, run->rule->name) != 0))
        run->reads_per_rank = true;
    return value;
}

/* A "$" in a secret may be no reference at all, and what follows it the rest of the secret. */
static bool may_be_secret(const struct map *map, const struct map_rule *rule, const char *name)
{
    struct globs secrets = {0};
    map_collect_globs(map, MAP_SECRET, &secrets);
    bool declared = globs_match(&secrets, rule->name);
    bool is_harmless = rule->expands && (strlen(name) <= MAX_HARMLESS_PART_LENGTH ||
                                         !strpbrk(name, "abcdefghijklmnopqrstuvwxyz"));
    return globs_release(&secrets) < 0 || declared ||
           (looks_like_secret(rule->name, rule->value) && !is_harmless);
}

static int explain_unset(struct evaluation *run, const struct expansion *expansion)
{
    const struct map_rule *rule = run->rule;
    const char *name = expansion->unset;
    bool is_fact = fact_named(name) != FACT_NONE;
    const char *dollar =
        rule->expands ? "put the value in single quotes to keep a $" : "write $$ for a dollar sign";
    if (expansion->remark && !is_fact)
        return error_set(run->error, "needs %s, which has no value%s%.*s", name,
                         expansion->remark_length ? ": " : "", MIN(expansion->remark_length, 200),
                         expansion->remark);
    if (!is_fact && may_be_secret(run->map, rule, name))
        return error_set(run->error, "reads a variable that is not set; %s", dollar);
    if (strcmp(name, "HOSTNAME") == 0)
        return error_set(run->error, "reads HOSTNAME, which is not set; use $RANKENV_HOST");
    if (view_explain_own_name(&run->view, name, run->error))
        return -1;
    if (rule->expands)
        return error_set(run->error,
                         "reads %s, which is not set; %s, as in %.80s='...', or write ${%s:-} if "
                         "it may be unset",
                         name, dollar, rule->name, name);
    return error_set(run->error, "reads %s, which is not set; give a fallback with ${%s:-TEXT}",
                     name, name);
}

static int blame_rule(struct evaluation *run)
{
    const struct map_rule *rule = run->rule;
    error_set(run->error, "%s%.80s %s", rule->expands ? "" : "template ", rule->name,
              run->error->text);
    return map_blame(rule->origin, run->error);
}

static int leave_to_ranks(struct evaluation *run, const struct map_rule *rule)
{
    run->left_out = true;
    if (*rule->name && table_put(&run->per_rank, rule->name, (void *)rule) < 0)
        return error_no_memory(run->error);
    return 0;
}

/* Returns 0 where the rule is only to be passed over. */
static int handle_unset(struct evaluation *run, const struct expansion *expansion)
{
    const char *removed;
    if (run->purpose == FOR_PREVIEW)
        return 0;
    bool is_certain = draft_look_up(&run->draft, expansion->unset, &removed);
    /* A launcher's variable comes with the ranks. A template is made for those, and may well read
     * what only their nodes have. */
    if (is_for_head(run) && !is_certain &&
        (!run->rule->expands || globs_match(&run->local_names, expansion->unset)))
        return leave_to_ranks(run, run->rule);
    if (run->purpose != FOR_CHECK || is_certain) {
        explain_unset(run, expansion);
        return blame_rule(run);
    }
    if (!run->lacks_name && !expansion->remark) {
        explain_unset(run, expansion);
        blame_rule(run);
        run->lacks_name = true;
    }
    return leave_to_ranks(run, run->rule);
}

static bool is_over_limit(const struct evaluation *run)
{
    return run->expanded + run->draft.joined > MAP_MAX_BYTES;
}

static int check_size(struct evaluation *run, const struct buffer *value)
{
    if (value->failed || strlen(run->rule->name) + value->size + 2 > MAP_MAX_VARIABLE_LENGTH)
        return error_set(run->error, "expands to over Linux's limit of 128 KiB for one variable");
    if (is_over_limit(run))
        return error_set(run->error, "takes what the map expands to over the limit of 16 MiB");
    return 0;
}

static void give_value(struct evaluation *run, const struct map_rule *rule, const char *value,
                       const char *kept, const char *separator)
{
    if (rule->kind == MAP_PREPEND || rule->kind == MAP_APPEND)
        draft_extend(&run->draft, rule, value);
    else if (rule->kind == MAP_DEFAULT)
        draft_set_around(&run->draft, rule, value, value, NULL);
    else
        draft_set_around(&run->draft, rule, value, kept, separator);
    if (rule->kind != MAP_PREPEND && rule->kind != MAP_APPEND && !kept)
        table_remove(&run->per_rank, rule->name);
}

static int use_expansion(struct evaluation *run, const struct expansion *expansion)
{
    run->expanded += expansion->text.size;
    if (check_size(run, &expansion->text) < 0)
        return run->purpose == FOR_PREVIEW ? 0 : blame_rule(run);
    const char *value = arena_copy(&run->arena, expansion->text.data, expansion->text.size);
    const char *kept = value ? arena_copy(&run->arena, value + expansion->own_start,
                                          expansion->own_end - expansion->own_start)
                             : NULL;
    if (!kept)
        return error_no_memory(run->error);
    give_value(run, run->rule, value, expansion->reads_own ? kept : NULL, expansion->separator);
    return 0;
}

static int apply_expanding(struct evaluation *run, const struct map_rule *rule)
{
    struct expansion expansion = {.look_up = look_up,
                                  .arg = run,
                                  .own_name = rule->name,
                                  .own_is_optional = !rule->reads_original,
                                  .text.cap = MAP_MAX_VARIABLE_LENGTH};
    if (run->purpose == FOR_PREVIEW && is_over_limit(run))
        return 0;
    run->rule = rule;
    run->reads_per_rank = false;
    int result = template_expand(rule->value, &expansion);
    if (is_for_head(run) && run->reads_per_rank)
        result = leave_to_ranks(run, rule);
    else
        result = result < 0 ? handle_unset(run, &expansion) : use_expansion(run, &expansion);
    buffer_release(&expansion.text);
    return result;
}

static int apply(struct evaluation *run, const struct map_rule *rule)
{
    if (rule->kind == MAP_FALLBACK)
        return table_put(&run->fallbacks, rule->name, (void *)rule->value) < 0
                   ? error_no_memory(run->error)
                   : 0;
    if (rule->kind == MAP_UNSET && fact_named(rule->name) == FACT_NONE)
        draft_unset(&run->draft, rule);
    if (!map_kind_has_value(rule->kind) || rule->kind == MAP_ROLE ||
        map_is_excepted(rule, &run->excepts) ||
        (rule->kind == MAP_DEFAULT && draft_has(&run->draft, rule->name)))
        return 0;
    if (map_rule_expands(rule))
        return apply_expanding(run, rule);
    give_value(run, rule, rule->value, NULL, NULL);
    return 0;
}

static int apply_rules(struct evaluation *run)
{
    const struct map *map = run->map;
    map_collect_globs(map, MAP_EXCEPT, &run->excepts);
    for (size_t i = 0; map_has(map, MAP_CLEAN) && i < map->rule_count; i++)
        if (map->rules[i].kind == MAP_CLEAN && holds(run, &map->rules[i]))
            draft_clean(&run->draft, &map->rules[i]);
    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        if (holds(run, rule) && apply(run, rule) < 0)
            return -1;
        if (!holds(run, rule) && is_for_head(run) && leave_to_ranks(run, rule) < 0)
            return -1;
    }
    return draft_commit(&run->draft, run->observer, run->purpose == FOR_PREVIEW, run->error);
}

static void report_facts(const struct evaluation *run, const struct env *before)
{
    const struct map_observer *observer = run->observer;
    if (run->purpose != FOR_RANK || !observer || !observer->changed)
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
    if (is_for_head(run)) {
        /* The command may run in a rank, whose facts stay. */
        run->view = (struct view){.map = run->map, .env = env_copy(before)};
        globs_add_all(&run->local_names, builtin_never_forwarded);
    }
    if (is_for_head(run) ? !run->view.env : view_open(&run->view, run->map, facts, before) < 0)
        return error_no_memory(run->error);
    run->draft = (struct draft){.map = run->map,
                                .env = run->view.env,
                                .own_variables = facts ? facts->own_variables : NULL};
    if (judge_scopes(run) < 0 || apply_rules(run) < 0)
        return -1;
    report_facts(run, before);
    return 0;
}

static struct env *run_through(struct evaluation *run, const struct facts *facts,
                               const struct env *before)
{
    int result = evaluate(run, facts, before);
    if (draft_release(&run->draft) + globs_release(&run->excepts) +
            globs_release(&run->local_names) <
        0)
        result = error_no_memory(run->error);
    struct env *after = NULL;
    if (result == 0) {
        after = run->view.env;
        run->view.env = NULL;
    }
    view_close(&run->view);
    table_release(&run->fallbacks);
    table_release(&run->per_rank);
    arena_release(&run->arena);
    return after;
}

struct env *map_eval(const struct map *map, const struct facts *facts, const struct env *before,
                     const struct map_observer *observer, struct error *error)
{
    struct evaluation run = {.map = map,
                             .observer = observer,
                             .purpose = facts ? FOR_RANK : FOR_PREVIEW,
                             .error = error};
    return run_through(&run, facts, before);
}

struct env *map_eval_common(const struct map *map, const struct env *before,
                            const struct map_observer *observer, bool *left_out,
                            struct error *error)
{
    struct evaluation run = {
        .map = map, .observer = observer, .purpose = FOR_COMMAND, .error = error};
    struct env *after = run_through(&run, NULL, before);
    *left_out = run.left_out;
    return after;
}

int map_check_names(const struct map *map, const struct env *head, struct error *error)
{
    if (map->reads.count == 0)
        return 0;
    struct evaluation run = {.map = map, .purpose = FOR_CHECK, .error = error};
    struct env *after = run_through(&run, NULL, head);
    int result = after ? run.lacks_name : -1;
    env_destroy(after);
    return result;
}

struct recording {
    const struct application *application;
    const struct env *before;
    struct buffer record;
    struct secrets secrets;
    bool knows_secrets;
    bool for_command; /* all is to be taken back for a launcher, but no secret is kept for it */
};

static bool is_read(const struct application *application, const char *name)
{
    for (size_t i = 0; i < application->count; i++)
        if (map_reads(application->maps[i], name))
            return true;
    return false;
}

static bool is_secret(struct recording *recording, const char *name)
{
    const struct application *application = recording->application;
    for (size_t i = 0; !recording->knows_secrets && i < 2 * application->count; i++)
        secrets_collect(&recording->secrets, application->maps[i % application->count]);
    recording->knows_secrets = true;
    return secrets_judge(&recording->secrets, name, env_get(recording->before, name)) >=
           (recording->for_command ? SECRECY_GUESSED : SECRECY_DECLARED);
}

/* An old value that can't matter is left out, so that what --unset or --clean removed is gone. */
static void note_change(void *arg, const struct map_change *change)
{
    struct recording *recording = arg;
    if (!change->rule || (change->settled && !recording->for_command &&
                          !is_read(recording->application, change->name)))
        return;
    const char *before = env_get(recording->before, change->name);
    if (before && change->value ? strcmp(before, change->value) == 0 : before == change->value)
        return;
    undo_note(&recording->record,
              &(struct undo_change){.name = change->name,
                                    .before = before,
                                    .after = change->value,
                                    .separator = change->separator,
                                    .kept = change->kept,
                                    .secret = before && is_secret(recording, change->name)});
}

static void note_scope(void *arg, size_t scope)
{
    struct buffer *bits = ((struct recording *)arg)->application->matched_scopes;
    bitset_add(bits, scope);
}

static struct env *finish(struct recording *recording, struct env *after, struct error *error)
{
    if (after)
        undo_store(after, undo_label(recording->application->id).text, &recording->record);
    if (after && recording->record.failed) {
        error_no_memory(error);
        env_destroy(after);
        after = NULL;
    }
    buffer_release(&recording->record);
    secrets_release(&recording->secrets);
    return after;
}

struct env *map_apply(const struct application *application, const struct facts *facts,
                      const struct env *before, struct error *error)
{
    struct recording recording = {.application = application, .before = before};
    struct map_observer observer = {note_change, note_scope, &recording};
    const struct map *map = application->maps[application->which];
    return finish(&recording, map_eval(map, facts, before, &observer, error), error);
}

struct env *map_apply_common(const struct application *application, const struct env *before,
                             bool *left_out, struct error *error)
{
    struct recording recording = {
        .application = application, .before = before, .for_command = true};
    struct map_observer observer = {.changed = note_change, .arg = &recording};
    const struct map *map = application->maps[application->which];
    struct env *after = map_eval_common(map, before, &observer, left_out, error);
    if (after)
        undo_mark_command(after, application->id);
    return finish(&recording, after, error);
}
