
#include <assert.h>
#include <fcntl.h>
#include <jansson.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/report.h"
#include "client/cli/verbs.h"
#include "client/inject/map_stack.h"
#include "client/rpc/maps.h"
#include "proto/hosts/addresses.h"
#include "proto/hosts/hosts.h"
#include "proto/map/eval.h"
#include "proto/map/fact_names.h"
#include "proto/map/facts.h"
#include "proto/map/quoting.h"
#include "proto/map/rule.h"
#include "proto/map/secrets.h"
#include "proto/map/undo.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

/* The rank that explain asks about: facts from options, and plain assumptions for the rest. */

enum {
    IMAGINED_RANK_OPTIONS = 16
};

/* Zeroed before use. */
struct imagined_rank {
    const char *typed[FACT_NONE]; /* each option's value, or NULL */
    const char *typed_app_sizes;

    struct facts facts;
    const char *given[FACT_NONE + 1]; /* the names of the facts that were typed; ends with NULL */
    char own_host[HOSTS_MAX_NAME_LENGTH + 1];
    struct buffer app_sizes;
};

void imagined_rank_options(struct imagined_rank *rank,
                           struct option_spec options[IMAGINED_RANK_OPTIONS]);
/* Checks what was typed, and fills in the rest. */
int imagined_rank_settle(struct imagined_rank *rank, struct error *error);
void imagined_rank_release(struct imagined_rank *rank);

enum {
    EXAMPLE_PORT = 29500
};

/* Reserved for documentation by RFC 5737, so nobody takes it for a real one. */
#define EXAMPLE_ADDRESS "192.0.2.1"
#define EXAMPLE_INTERFACE "eth0"

#define NUMBER(field, least, max) offsetof(struct facts, field), least, max

static const struct fact_option {
    enum fact fact;
    const char *name;
    const char *value_name;
    const char *help;
    size_t offset;
    int32_t least;
    int32_t max; /* 0 for text */
} fact_options[] = {
    {FACT_RANK, "--rank", "R", "the rank to explain (default 0)",
     NUMBER(rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_SIZE, "--size", "N", "the number of ranks (default: just enough)",
     NUMBER(size, 1, FACTS_MAX_RANKS)},
    {FACT_LOCAL_RANK, "--local-rank", "R", "its rank on its node",
     NUMBER(local_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_LOCAL_SIZE, "--local-size", "N", "the ranks on its node (default: an even share)",
     NUMBER(local_size, 1, FACTS_MAX_RANKS)},
    {FACT_HOST, "--host", "NAME", "its host (default: this one)", 0, 0, 0},
    {FACT_NODE_RANK, "--node-rank", "R", "its node's number",
     NUMBER(node_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_NODES, "--nodes", "N", "the number of nodes", NUMBER(nodes, 1, FACTS_MAX_RANKS)},
    {FACT_CROSS_RANK, "--cross-rank", "R", "its node's number among those with its local rank",
     NUMBER(cross_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_CROSS_SIZE, "--cross-size", "N", "the number of those nodes",
     NUMBER(cross_size, 1, FACTS_MAX_RANKS)},
    {FACT_ROOT_HOST, "--root-host", "NAME", "where rank 0 runs (default: on its host)", 0, 0, 0},
    {FACT_ROOT_ADDR, "--root-addr", "ADDRESS", "that node's address, in figures", 0, 0, 0},
    {FACT_INTERFACE, "--interface", "NAME", "the interface by which its node reaches that", 0, 0,
     0},
    {FACT_PORT, "--port", "PORT", "the launch's free port", NUMBER(port, 1, UINT16_MAX)},
    {FACT_LAUNCHER, "--launcher", "NAME", "what starts it", 0, 0, 0},
    {FACT_APP, "--app", "A", "its program's number in the launch",
     NUMBER(app, 0, FACTS_MAX_RANKS - 1)},
};

static_assert(COUNT_OF(fact_options) + 1 == IMAGINED_RANK_OPTIONS, "one for each, and --app-sizes");

void imagined_rank_options(struct imagined_rank *rank,
                           struct option_spec options[IMAGINED_RANK_OPTIONS])
{
    for (size_t i = 0; i < COUNT_OF(fact_options); i++) {
        const struct fact_option *each = &fact_options[i];
        options[i] = (struct option_spec){each->name, NULL, each->value_name, each->help,
                                          .value = &rank->typed[each->fact]};
    }
    options[COUNT_OF(fact_options)] =
        (struct option_spec){"--app-sizes", NULL, "N,N...", "the ranks of each program",
                             .value = &rank->typed_app_sizes};
}

static int read_typed(struct imagined_rank *rank, struct error *error)
{
    const char **given = rank->given;
    for (size_t i = 0; i < COUNT_OF(fact_options); i++) {
        const struct fact_option *option = &fact_options[i];
        const char *text = rank->typed[option->fact];
        if (text)
            *given++ = fact_name(option->fact);
        if (!text || !option->max)
            continue;
        int32_t number = (int32_t)text_number(text, option->max);
        if (number < option->least)
            return error_set(error, "%s takes a number from %d to %d, not '%.40s'", option->name,
                             option->least, option->max, text);
        memcpy((char *)&rank->facts + option->offset, &number, sizeof number);
    }
    if (rank->typed[FACT_ROOT_ADDR] && rank->typed[FACT_PORT])
        *given = fact_name(FACT_ROOT_ENDPOINT);
    return 0;
}

/* Also settles the size and the app, which follow from them. */
static int read_app_sizes(struct imagined_rank *rank, struct error *error)
{
    struct facts *facts = &rank->facts;
    char *copy = xstrdup(rank->typed_app_sizes);
    int64_t total = 0;
    int32_t app = 0;
    for (char *rest = copy; rest && total >= 0;) {
        int64_t size = text_number(strsep(&rest, ","), FACTS_MAX_RANKS - total);
        total = size < 1 ? -1 : total + size;
        app += total <= facts->rank;
        *(uint32_t *)check_oom(buffer_extend(&rank->app_sizes, sizeof(uint32_t))) = (uint32_t)size;
    }
    free(copy);
    if (total < 0)
        return error_set(error, "--app-sizes takes numbers of ranks, as in 2,6");
    if ((rank->typed[FACT_SIZE] && facts->size != total) ||
        (rank->typed[FACT_APP] && facts->app != app))
        return error_set(error,
                         "--app-sizes makes the size %lld and the app %d; leave out --size "
                         "and --app",
                         (long long)total, app);
    facts->size = (int32_t)total;
    facts->app = app;
    facts->app_sizes = (const uint32_t *)rank->app_sizes.data;
    facts->app_count = rank->app_sizes.size / sizeof(uint32_t);
    return 0;
}

static void assume(int32_t *fact, int32_t value)
{
    if (*fact == FACT_UNKNOWN)
        *fact = value;
}

static int32_t share(int32_t whole, int32_t parts)
{
    return (whole + parts - 1) / parts;
}

/* Nodes are filled one after another, and there are as few as what was typed allows. */
static void assume_numbers(struct facts *facts)
{
    assume(&facts->size, MAX(MAX(facts->rank, MAX(facts->local_rank, facts->node_rank)) + 1,
                             MAX(facts->local_size, facts->nodes)));
    int32_t fewest_nodes = MAX(1, MAX(facts->nodes, facts->node_rank + 1));
    assume(&facts->local_size, MAX(share(facts->size, fewest_nodes), facts->local_rank + 1));
    int32_t per_node = MAX(facts->local_size, 1);
    assume(&facts->nodes, MAX(share(facts->size, per_node), fewest_nodes));
    assume(&facts->local_rank, facts->rank % per_node);
    assume(&facts->node_rank, MIN(facts->rank / per_node, facts->nodes - 1));
    int32_t nodes_with_local_rank = share(facts->size - facts->local_rank, per_node);
    assume(&facts->cross_rank, facts->cross_size == FACT_UNKNOWN
                                   ? facts->node_rank
                                   : MIN(facts->node_rank, facts->cross_size - 1));
    assume(&facts->cross_size,
           MAX(MIN(nodes_with_local_rank, facts->nodes), facts->cross_rank + 1));
    assume(&facts->app, 0);
    assume(&facts->port, EXAMPLE_PORT);
}

static int check_below(const char *name, int32_t number, const char *bound_name, int32_t bound,
                       struct error *error)
{
    if (number < bound)
        return 0;
    return error_set(error, "%s counts from 0, so it must be below %s, which is %d", name,
                     bound_name, bound);
}

static const char *typed_or(const struct imagined_rank *rank, enum fact fact, const char *assumed)
{
    return rank->typed[fact] ? rank->typed[fact] : assumed;
}

int imagined_rank_settle(struct imagined_rank *rank, struct error *error)
{
    struct facts *facts = &rank->facts;
    *facts = FACTS_NONE;
    facts->rank = 0;
    if (read_typed(rank, error) < 0 || (rank->typed_app_sizes && read_app_sizes(rank, error) < 0))
        return -1;
    assume_numbers(facts);
    gethostname(rank->own_host, sizeof rank->own_host - 1);
    facts->host = typed_or(rank, FACT_HOST, rank->own_host);
    facts->root_host = typed_or(rank, FACT_ROOT_HOST, facts->host);
    facts->root_addr = typed_or(rank, FACT_ROOT_ADDR, EXAMPLE_ADDRESS);
    facts->interface = typed_or(rank, FACT_INTERFACE, EXAMPLE_INTERFACE);
    facts->launcher = typed_or(rank, FACT_LAUNCHER, "explain");
    if (!address_parse(facts->root_addr, 0, &(struct sockaddr_storage){0}))
        return error_set(error,
                         "--root-addr takes an address such as 10.0.0.1 or fd00::1, not '%.60s'",
                         facts->root_addr);
    if (check_below("--cross-rank", facts->cross_rank, "--cross-size", facts->cross_size, error) <
        0)
        return -1;
    if (check_below("--rank", facts->rank, "--size", facts->size, error) < 0 ||
        check_below("--local-rank", facts->local_rank, "--local-size", facts->local_size, error) <
            0)
        return -1;
    return check_below("--node-rank", facts->node_rank, "--nodes", facts->nodes, error);
}

void imagined_rank_release(struct imagined_rank *rank)
{
    buffer_release(&rank->app_sizes);
}

/* One variable as explain shows it: a line that reads back as a rule, or a JSON object. */

struct shown_variable {
    const char *name;
    const char *value; /* NULL if it is removed or secret */
    bool secret;
    const char *reason;          /* a kind of rule, "fact", "assumed fact" or "inherited" */
    const struct map_rule *rule; /* that decided it, or NULL */
    const char *map;             /* the label of that rule's map, or NULL */
};

void shown_variable_print(const struct shown_variable *shown);
json_t *shown_variable_json(const struct shown_variable *shown);

enum {
    REASON_COLUMN = 40
};

void shown_variable_print(const struct shown_variable *shown)
{
    struct buffer line = {0};
    if (!shown->value && !shown->secret)
        buffer_add_text(&line, "unset ");
    quoting_write_name(&line, shown->name);
    if (shown->value) {
        buffer_add_char(&line, '=');
        quoting_write_value(&line, shown->value);
    } else if (shown->secret) {
        buffer_add_text(&line, "=<secret>");
    }
    printf("%-*s  # ", REASON_COLUMN - 2, xbuffer_text(&line));
    buffer_release(&line);
    if (!shown->rule) {
        puts(shown->reason);
        return;
    }

    const struct map_rule *rule = shown->rule;
    const char *label = shown->map;
    struct error reason; /* for its escaping: a file may be named anything */
    error_set(&reason, "%s%s%s%s", rule->origin.file ? "" : "command line: ", shown->reason,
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
    char *hex_key = xasprintf("%s_hex", key);
    json_object_set_new(object, hex_key, check_oom(json_string(xbuffer_text(&hex))));
    free(hex_key);
    buffer_release(&hex);
}

json_t *shown_variable_json(const struct shown_variable *shown)
{
    const struct map_rule *rule = shown->rule;
    const char *file = rule ? rule->origin.file : NULL;
    json_t *object = check_oom(json_object());
    put_bytes(object, "name", shown->name);
    put_bytes(object, "value", shown->value);
    json_object_set_new(object, "secret", json_boolean(shown->secret));
    put_bytes(object, "rule", shown->reason);
    put_bytes(object, "scope", rule && rule->scope ? rule->scope->text : NULL);
    put_bytes(object, "map", shown->map);
    put_bytes(object, "file", file);
    json_object_set_new(object, "line",
                        file && rule->origin.line ? json_integer(rule->origin.line) : json_null());
    return object;
}

/* What some maps, applied in turn, do to one rank, and which rule decides each variable. */

struct explanation;

/* `start` is borrowed. */
struct explanation *explanation_create(const struct facts *facts, const struct env *start);
void explanation_destroy(struct explanation *explanation);

/* Outermost first. The map is borrowed. `label` says which it is, and may be NULL. */
int explanation_apply(struct explanation *explanation, const struct map *map, const char *label,
                      struct error *error);
/* Fails if no program could be started with the result. */
int explanation_check_size(struct explanation *explanation, struct error *error);

struct explanation_style {
    bool json;
    bool all;                 /* also the variables that no rule names */
    bool show_secrets;        /* those that no secret rule names */
    const char *const *given; /* the facts that were not assumed; ends with NULL */
};

void explanation_print(struct explanation *explanation, const struct explanation_style *style);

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

/* rankenv explain: what a rank would get. This shell's environment stands in for the node's. */

struct request {
    struct imagined_rank rank;
    struct explanation_style style;
    const char *published; /* a name or a ticket, or NULL */
    struct map *rules;
    const char *save;
    struct map_stack stack; /* the maps that apply before the rules */
};

static int read_request(struct request *request, char **args, struct error *error)
{
    struct option_spec options[IMAGINED_RANK_OPTIONS + 5] = {
        [IMAGINED_RANK_OPTIONS] = {"--all", NULL, NULL, "also show what no rule names",
                                   .flag = &request->style.all},
        {"--show-secrets", NULL, NULL, "show secrets, but for those that --secret names",
         .flag = &request->style.show_secrets},
        {"--json", NULL, NULL, "print JSON", .flag = &request->style.json},
        {"--save", NULL, "FILE", "also write the rules there, as a map file",
         .value = &request->save},
    };
    imagined_rank_options(&request->rank, options);
    const struct command_spec command = {
        .verb = "explain",
        .usage = "[MAP | RULES] [OPTION]...",
        .about =
            "Shows what a rank would get, and which rule decides each variable. MAP is the\n"
            "name or ticket of a published map, by default $RANKENV_TICKET; RULES apply after\n"
            "it. This shell's environment stands in for the node's, and facts that you don't\n"
            "give are assumed.",
        .options = options,
    };
    args = options_read(&command, args, request->rules);
    if (*args) {
        request->published = *args;
        args = options_read(&command, args + 1, request->rules);
    }
    if (*args)
        return error_set(error, "explain takes one MAP and runs no command; remove '%.40s'", *args);
    request->style.given = request->rank.given;
    return imagined_rank_settle(&request->rank, error);
}

/* A file of comments is a map too. */
static bool has_rules(const struct request *request)
{
    return map_rule_count(request->rules) > 0 || map_has_files(request->rules);
}

static int fetch_maps(struct request *request, struct error *error)
{
    const char *carried = env_get(head_env(), TICKET_VARIABLE);
    struct map_handle handle = {.ticket = ""};
    if (request->published || (carried && *carried)) {
        if (maps_open(&handle, request->published, head_env(), error) < 0)
            return error_set(error, "%s%s", error->text, hints_file_hint(request->published));
        daemon_close(&handle.daemon);
    }
    if (map_stack_fetch(&request->stack, handle.ticket, head_env(), error) < 0)
        return -1;
    if (request->stack.count == 0 && !has_rules(request))
        return error_set(error, "there are no rules to explain; give some, or name a map from "
                                "rankenv list");
    return 0;
}

static int apply(const struct request *request, struct explanation *explanation,
                 const struct map *map, const char *label, struct error *error)
{
    if (request->rank.typed[FACT_SIZE] || request->rank.typed_app_sizes)
        map_lint_size(map, request->rank.facts.size, options_warn, NULL);
    return explanation_apply(explanation, map, label, error);
}

static int apply_all(const struct request *request, struct explanation *explanation,
                     struct error *error)
{
    for (size_t i = 0; i < request->stack.count; i++) {
        const struct stacked_map *layer = &request->stack.maps[i];
        char label[64] = "site";
        if (layer->ticket)
            snprintf(label, sizeof label, "%s version %u", layer->id, layer->version);
        if (apply(request, explanation, layer->map, label, error) < 0)
            return -1;
    }
    return apply(request, explanation, request->rules, NULL, error);
}

static int explain(const struct request *request, struct error *error)
{
    struct env *start = check_oom(env_copy(head_plain_env()));
    int result = map_stack_revert(&request->stack, start, error);
    struct explanation *explanation = explanation_create(&request->rank.facts, start);
    if (result == 0)
        result = apply_all(request, explanation, error);
    if (result == 0) {
        explanation_print(explanation, &request->style);
        result = explanation_check_size(explanation, error);
    }
    explanation_destroy(explanation);
    env_destroy(start);
    return result;
}

/* A file that somebody has written by hand has comments that the rules don't hold. */
static bool may_overwrite(const char *path)
{
    struct stat status;
    struct buffer old = {.cap = MAP_MAX_BYTES};
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return true;
    io_read_file(path, &old);
    bool is_ours = text_after(buffer_text(&old), MAP_FILE_HEADING);
    buffer_release(&old);
    return is_ours;
}

static int save(const struct request *request, struct error *error)
{
    struct buffer text = {0};
    const struct map_stack *stack = &request->stack;
    const char *path = request->save;
    if (strcmp(path, "-") == 0)
        return error_set(error, "--save writes secrets too, so it takes a file and not -");
    if (!may_overwrite(path))
        return error_set(error, "%s was not written by rankenv; remove it, or choose another name",
                         path);
    int result = map_to_text(
        has_rules(request) ? request->rules : stack->maps[stack->count - 1].map, &text, error);
    int fd =
        result < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (result == 0 && (fd < 0 || io_write_all(fd, text.data, text.size) < 0))
        result = error_set(error, "can't write %s: %m", path);
    if (fd >= 0 && close(fd) < 0)
        result = error_set(error, "can't write %s: %m", path);
    buffer_release(&text);
    return result;
}

int verb_explain(char **args)
{
    struct request request = {.rules = check_oom(map_create())};
    struct error error;
    bool done = read_request(&request, args, &error) == 0 && fetch_maps(&request, &error) == 0 &&
                (!request.save || save(&request, &error) == 0) && explain(&request, &error) == 0;
    map_stack_release(&request.stack);
    imagined_rank_release(&request.rank);
    map_destroy(request.rules);
    return done ? 0 : log_error("%s", error.text);
}
