/* Running out of memory is remembered, and looked at once when the snapshot is complete. */
#include "proto/record/capture.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/hosts/rank_list.h"
#include "proto/map/undo.h"
#include "proto/util/process.h"
#include "proto/util/text.h"

static const struct {
    const char *name;
    int resource;
} limits[] = {
    {"as", RLIMIT_AS},         {"core", RLIMIT_CORE},   {"cpu", RLIMIT_CPU},
    {"data", RLIMIT_DATA},     {"fsize", RLIMIT_FSIZE}, {"memlock", RLIMIT_MEMLOCK},
    {"nofile", RLIMIT_NOFILE}, {"nproc", RLIMIT_NPROC}, {"rss", RLIMIT_RSS},
    {"stack", RLIMIT_STACK},
};

/* What hooks tell each other. Some of these hold the old values of other variables. */
static const char *const internal_stems[] = {UNDO_PREFIX, "RANKENV_SHIM", "RANKENV_WITHIN",
                                             "RANKENV_SEEDS", "RANKENV_BEFORE_STEP_"};

struct capture {
    struct trace *trace;
    struct arena *arena;
    struct buffer variables; /* of Wire__Variable * */
    struct globs same;       /* of the same rules */
    bool failed;
};

/* A plain name is compared whatever it is, but a wildcard passes over what is meant to differ. */
enum {
    MARK_WILDCARD = 1,
    MARK_PLAIN_NAME,
};

static void collect_same_globs(const struct trace *trace, struct globs *globs)
{
    const struct traced_map *traced;
    for (traced = STAILQ_FIRST(&trace->maps); traced; traced = STAILQ_NEXT(traced, link)) {
        for (size_t i = 0; i < map_rule_count(traced->map); i++) {
            const struct map_rule *rule = map_rule_at(traced->map, i);
            if (rule->kind == MAP_SAME)
                globs_add(globs, rule->name,
                          glob_is_plain(rule->name) ? MARK_PLAIN_NAME : MARK_WILDCARD);
        }
    }
}

static char *copy_text(struct capture *capture, const char *text)
{
    char *copy = text && *text ? arena_strdup(capture->arena, text) : "";
    capture->failed |= !copy;
    return copy ? copy : "";
}

/* `value` is NULL for a variable that was removed. Returns NULL if memory runs out. */
static Wire__Variable *add_variable(struct capture *capture, const char *name, const char *value,
                                    bool is_secret)
{
    Wire__Variable *variable = arena_alloc(capture->arena, sizeof *variable);
    if (!variable || buffer_append(&capture->variables, &variable, sizeof(Wire__Variable *)) < 0) {
        capture->failed = true;
        return NULL;
    }
    wire__variable__init(variable);
    variable->name = copy_text(capture, name);
    variable->value = copy_text(capture, value);
    if (!value)
        variable->form = WIRE__FORM__UNSET;
    else if (is_secret)
        variable->form = WIRE__FORM__SECRET;
    return variable;
}

static bool is_secret(const struct capture *capture, const char *name, const char *value)
{
    /* A command line may hold a secret that the head knows of and this node doesn't. */
    static const char *const command_lines[] = {"OMPI_ARGV", "SSH_ORIGINAL_COMMAND", NULL};
    return value && (text_is_one_of(name, command_lines) ||
                     trace_secrecy(capture->trace, name, value) != SECRECY_NONE);
}

static void add_property(struct capture *capture, const char *kind, const char *subject,
                         const char *value, bool is_secret)
{
    struct buffer name = {0};
    capture->failed |= buffer_format(&name, "%s%s", kind, subject) < 0;
    add_variable(capture, buffer_text(&name), value, is_secret);
    buffer_release(&name);
}

static void add_inherited(struct capture *capture, const char *name)
{
    const char *value = env_get(capture->trace->before, name);
    add_property(capture, PROPERTY_INHERITED, name, value ? value : "",
                 is_secret(capture, name, value));
}

static bool must_be_same(struct capture *capture, const char *name)
{
    return globs_match(&capture->same, name) &&
           varying_classify(&capture->trace->varying, name) == VARIES_NEVER;
}

static void describe_origin(struct capture *capture, Wire__Variable *variable,
                            const struct decision *decision)
{
    const struct map_rule *rule = decision->rule;
    variable->rule = (char *)map_kind_name(rule->kind);
    variable->file = copy_text(capture, rule->origin.file);
    variable->line = rule->origin.line;
    variable->scope = copy_text(capture, rule->scope ? rule->scope->text : NULL);

    const char *name = decision->name;
    if (!decision->per_rank || must_be_same(capture, name))
        return;
    variable->per_rank = true;
    if (variable->form != WIRE__FORM__SECRET && !is_secret(capture, name, decision->recipe))
        variable->template_text = copy_text(capture, decision->recipe);
    if (decision->inherits && strcmp(decision->inherits, name) == 0)
        add_inherited(capture, name);
}

static void add_with_origin(struct capture *capture, const char *name, const char *value)
{
    const struct decision *decision = trace_decision(capture->trace, name);
    Wire__Variable *variable = add_variable(capture, name, value, is_secret(capture, name, value));
    if (variable && decision)
        describe_origin(capture, variable, decision);
    else if (variable && fact_from_name(name) != FACT_NONE)
        variable->rule = "fact";
    else if (trace_spares_own(capture->trace, name) && !must_be_same(capture, name))
        add_inherited(capture, name);
}

/* Per-rank rules are compared between runs by their text, which doesn't show these. */
static void add_publishers_values(struct capture *capture)
{
    struct trace *trace = capture->trace;
    struct table seen = {0};
    for (const struct traced_map *traced = trace->innermost; traced; traced = traced->outer) {
        for (size_t i = map_rule_count(traced->map); i > 0; i--) {
            const struct map_rule *rule = map_rule_at(traced->map, i - 1);
            if (rule->kind != MAP_FALLBACK || env_get(trace->before, rule->name) ||
                table_get(&seen, rule->name) ||
                varying_classify(&trace->varying, rule->name) != VARIES_NEVER)
                continue;
            capture->failed |= table_put(&seen, rule->name, (void *)rule) < 0;
            add_property(capture, PROPERTY_PUBLISHERS, rule->name, rule->value,
                         is_secret(capture, rule->name, rule->value));
        }
    }
    table_release(&seen);
}

static bool is_internal(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(internal_stems); i++)
        if (strstr(name, internal_stems[i]))
            return true;
    return false;
}

static void add_own_cpus(struct capture *capture)
{
    struct buffer numbers = {0};
    struct buffer list = {0};
    size_t count = process_own_cpus(&numbers);
    capture->failed |= numbers.failed;
    if (count) {
        capture->failed |= rank_list_fold((void *)numbers.data, count, &list) < 0;
        add_variable(capture, PROPERTY_CPUS, buffer_text(&list), false);
    }
    buffer_release(&numbers);
    buffer_release(&list);
}

static void add_limits(struct capture *capture, const uint64_t *given)
{
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rlimit limit;
        char text[sizeof "18446744073709551615"] = "unlimited";
        if (given)
            limit.rlim_cur = given[limits[i].resource];
        else if (getrlimit(limits[i].resource, &limit) < 0)
            continue;
        if (limit.rlim_cur != RLIM_INFINITY)
            snprintf(text, sizeof text, "%" PRIu64, (uint64_t)limit.rlim_cur);
        add_property(capture, PROPERTY_LIMIT, limits[i].name, text, false);
    }
}

static void add_process(struct capture *capture, const struct captured_process *process)
{
    char path[PATH_MAX];
    if (getcwd(path, sizeof path))
        add_variable(capture, PROPERTY_FOLDER, path, false);
    /* Links are followed, since /usr/bin/python3 may be another Python on one node. */
    if (process->program_name) {
        bool found = process->program_path && realpath(process->program_path, path);
        add_property(capture, PROPERTY_PROGRAM, text_basename(process->program_name),
                     found ? path : "not found", false);
    }
    if (process->cpus)
        add_variable(capture, PROPERTY_CPUS, process->cpus, false);
    else
        add_own_cpus(capture);
    add_limits(capture, process->limits);
}

static Wire__Snapshot *finish_capture(struct capture *capture, const struct facts *facts)
{
    size_t size = capture->variables.size;
    Wire__Snapshot *snapshot = arena_alloc(capture->arena, sizeof *snapshot);
    Wire__Variable **variables = arena_alloc(capture->arena, size + 1);
    if (snapshot && variables) {
        wire__snapshot__init(snapshot);
        snapshot->host = copy_text(capture, facts->host);
        snapshot->rank = facts->rank;
        snapshot->variables = memcpy(variables, buffer_text(&capture->variables), size);
        snapshot->n_variables = size / sizeof(Wire__Variable *);
    }
    buffer_release(&capture->variables);
    capture->failed |= globs_release(&capture->same) < 0;
    return variables && !capture->failed ? snapshot : NULL;
}

Wire__Snapshot *capture_snapshot(struct trace *trace, const struct facts *facts,
                                 const struct env *env, const struct captured_process *process,
                                 struct arena *arena)
{
    struct capture capture = {.trace = trace, .arena = arena};
    struct env_variable variable;
    collect_same_globs(trace, &capture.same);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (*variable.name && !is_internal(variable.name))
            add_with_origin(&capture, variable.name, variable.value);

    const struct decision *decision;
    for (decision = STAILQ_FIRST(&trace->decisions); decision;
         decision = STAILQ_NEXT(decision, link))
        if (!env_get(env, decision->name) && *decision->name && !is_internal(decision->name))
            add_with_origin(&capture, decision->name, NULL);
    add_publishers_values(&capture);
    if (process)
        add_process(&capture, process);
    return finish_capture(&capture, facts);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(Wire__Variable *const *)left)->name, (*(Wire__Variable *const *)right)->name);
}

Wire__Snapshot *capture_sample(struct trace *trace, const struct facts *facts,
                               const struct env *env, struct arena *arena)
{
    struct capture capture = {.trace = trace, .arena = arena};
    struct env_variable variable;
    collect_same_globs(trace, &capture.same);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);) {
        uint32_t mark = globs_match(&capture.same, variable.name);
        if (mark == MARK_WILDCARD &&
            (is_internal(variable.name) ||
             varying_classify(&trace->varying, variable.name) > VARIES_BY_RUN))
            continue;
        if (mark)
            add_variable(&capture, variable.name, variable.value,
                         is_secret(&capture, variable.name, variable.value));
    }
    Wire__Snapshot *sample = finish_capture(&capture, facts);
    if (sample)
        qsort(sample->variables, sample->n_variables, sizeof(Wire__Variable *), compare_names);
    return sample;
}

const char *capture_first_difference(const Wire__Snapshot *left, const Wire__Snapshot *right)
{
    size_t i = 0;
    for (; i < left->n_variables && i < right->n_variables; i++) {
        const Wire__Variable *ours = left->variables[i];
        const Wire__Variable *theirs = right->variables[i];
        int order = strcmp(ours->name, theirs->name);
        if (order > 0)
            return theirs->name;
        if (order < 0 || ours->form != theirs->form || strcmp(ours->value, theirs->value) != 0)
            return ours->name;
    }
    if (i < left->n_variables)
        return left->variables[i]->name;
    return i < right->n_variables ? right->variables[i]->name : NULL;
}

uint64_t capture_hash(const Wire__Variable *variable)
{
    const char *const texts[] = {variable->name, variable->value, variable->rule,
                                 variable->file, variable->scope, variable->template_text};
    uint64_t hash = (uint64_t)variable->line << 32 | (uint64_t)variable->per_rank << 24 |
                    (uint64_t)variable->form << 16;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        hash = table_hash_more(hash, texts[i]);
    return hash;
}

int capture_compare_hashes(const void *left, const void *right)
{
    uint64_t first = *(const uint64_t *)left;
    uint64_t second = *(const uint64_t *)right;
    return (first > second) - (first < second);
}
