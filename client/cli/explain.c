/* rankenv explain: shows what one rank would get, and which rule decides each variable.
 *
 * It runs the evaluator that the hooks run, with this shell's environment in place of the node's.
 * The file has three parts: the example rank, whose facts are typed or assumed; the explanation,
 * which applies the maps and prints the result with secrets masked; and the verb itself. */
#include <fcntl.h>
#include <jansson.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/record/recall.h"
#include "client/cli/report.h"
#include "client/cli/shown_variable.h"
#include "client/cli/verbs.h"
#include "client/inject/hardware.h"
#include "client/inject/map_stack.h"
#include "client/rpc/maps.h"
#include "proto/hosts/addresses.h"
#include "proto/hosts/hosts.h"
#include "proto/map/facts.h"
#include "proto/map/map.h"
#include "proto/map/trace.h"
#include "proto/util/bitset.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    EXAMPLE_PORT = 29500,
    MAX_EXAMPLE_GPUS = 64,
};

/* RFC 5737 reserves this address for documentation, so nobody takes it for a real one. */
#define EXAMPLE_ADDRESS "192.0.2.1"
#define EXAMPLE_INTERFACE "eth0"
#define EXAMPLE_JOB "1234"

/* The rank that is explained. */
struct example_rank {
    const char *typed[FACT_NONE]; /* each option's value, or NULL */
    const char *typed_app_sizes;

    struct facts facts;
    char own_host[HOSTS_MAX_NAME_LENGTH + 1];
    struct buffer app_sizes; /* of uint32_t */
};

/* The last fields of a fact_option. */
#define NUMBER(field, min, max) true, offsetof(struct facts, field), min, max
#define TEXT false, 0, 0, 0

static const struct fact_option {
    enum fact fact;
    const char *name;
    const char *value_name;
    const char *help;
    bool is_number;
    unsigned offset; /* of its int32_t in struct facts */
    int32_t min;
    int32_t max;
} fact_options[] = {
    {FACT_RANK, "--rank", "R", "the rank to explain (default 0)",
     NUMBER(rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_SIZE, "--size", "N", "the number of ranks (default: just enough)",
     NUMBER(size, 1, FACTS_MAX_RANKS)},
    {FACT_LOCAL_RANK, "--local-rank", "R", "its rank on its node",
     NUMBER(local_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_LOCAL_SIZE, "--local-size", "N", "the ranks on its node (default: an even share)",
     NUMBER(local_size, 1, FACTS_MAX_RANKS)},
    {FACT_HOST, "--host", "NAME", "its host (default: this one)", TEXT},
    {FACT_NODE_RANK, "--node-rank", "R", "its node's number",
     NUMBER(node_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_NODES, "--nodes", "N", "the number of nodes", NUMBER(nodes, 1, FACTS_MAX_RANKS)},
    {FACT_CROSS_RANK, "--cross-rank", "R", "its node's number among those with its local rank",
     NUMBER(cross_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_CROSS_SIZE, "--cross-size", "N", "the number of those nodes",
     NUMBER(cross_size, 1, FACTS_MAX_RANKS)},
    {FACT_ROOT_HOST, "--root-host", "NAME", "where rank 0 runs (default: on its host)", TEXT},
    {FACT_ROOT_ADDR, "--root-addr", "ADDRESS", "that node's address, in figures", TEXT},
    {FACT_INTERFACE, "--interface", "NAME", "the interface by which its node reaches that", TEXT},
    {FACT_PORT, "--port", "PORT", "the launch's free port", NUMBER(port, 1, UINT16_MAX)},
    {FACT_LAUNCHER, "--launcher", "NAME", "what starts it", TEXT},
    {FACT_APP, "--app", "A", "its program's number in the launch",
     NUMBER(app, 0, FACTS_MAX_RANKS - 1)},
};

enum {
    EXAMPLE_RANK_OPTIONS = COUNT_OF(fact_options) + 1 /* with --app-sizes */
};

static void example_rank_options(struct example_rank *rank,
                                 struct option_spec options[EXAMPLE_RANK_OPTIONS])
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

static int read_typed_numbers(struct example_rank *rank, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(fact_options); i++) {
        const struct fact_option *option = &fact_options[i];
        const char *text = rank->typed[option->fact];
        if (!text || !option->is_number)
            continue;
        int32_t number = (int32_t)text_number(text, option->max);
        if (number < option->min)
            return error_set(error, "%s takes a number from %d to %d, not '%.40s'", option->name,
                             option->min, option->max, text);
        memcpy((char *)&rank->facts + option->offset, &number, sizeof number);
    }
    return 0;
}

/* Also sets the size and the app, which follow from the list. */
static int read_app_sizes(struct example_rank *rank, struct error *error)
{
    struct facts *facts = &rank->facts;
    char *copy = xstrdup(rank->typed_app_sizes);
    char *rest = copy;
    bool valid = true;
    int64_t total = 0;
    int32_t app = 0;
    while (rest) {
        int64_t size = text_number(strsep(&rest, ","), FACTS_MAX_RANKS - total);
        if (size < 1) {
            valid = false;
            break;
        }
        check_oom_status(buffer_append(&rank->app_sizes, &(uint32_t){size}, sizeof(uint32_t)));
        total += size;
        if (total <= facts->rank)
            app++;
    }
    free(copy);
    if (!valid)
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

static void assume_if_unknown(int32_t *fact, int32_t value)
{
    if (*fact == FACT_UNKNOWN)
        *fact = value;
}

static int32_t divide_up(int32_t whole, int32_t parts)
{
    return (whole + parts - 1) / parts;
}

/* Nodes are filled one after another, and there are as few of them as the typed facts allow. */
static void assume_numbers(struct facts *facts)
{
    assume_if_unknown(&facts->size,
                      MAX(MAX(facts->rank, MAX(facts->local_rank, facts->node_rank)) + 1,
                          MAX(facts->local_size, facts->nodes)));
    int32_t fewest_nodes = MAX(1, MAX(facts->nodes, facts->node_rank + 1));
    assume_if_unknown(&facts->local_size,
                      MAX(divide_up(facts->size, fewest_nodes), facts->local_rank + 1));
    int32_t per_node = MAX(facts->local_size, 1);
    assume_if_unknown(&facts->nodes, MAX(divide_up(facts->size, per_node), fewest_nodes));
    assume_if_unknown(&facts->local_rank, facts->rank % per_node);
    assume_if_unknown(&facts->node_rank, MIN(facts->rank / per_node, facts->nodes - 1));
    int32_t nodes_with_local_rank = divide_up(facts->size - facts->local_rank, per_node);
    if (facts->cross_size == FACT_UNKNOWN)
        assume_if_unknown(&facts->cross_rank, facts->node_rank);
    else
        assume_if_unknown(&facts->cross_rank, MIN(facts->node_rank, facts->cross_size - 1));
    assume_if_unknown(&facts->cross_size,
                      MAX(MIN(nodes_with_local_rank, facts->nodes), facts->cross_rank + 1));
    assume_if_unknown(&facts->app, 0);
    assume_if_unknown(&facts->port, EXAMPLE_PORT);
}

static int check_rank_numbers(const struct facts *facts, struct error *error)
{
    const struct {
        const char *name;
        const char *bound_name;
        int32_t number;
        int32_t bound;
    } checks[] = {
        {"--cross-rank", "--cross-size", facts->cross_rank, facts->cross_size},
        {"--rank", "--size", facts->rank, facts->size},
        {"--local-rank", "--local-size", facts->local_rank, facts->local_size},
        {"--node-rank", "--nodes", facts->node_rank, facts->nodes},
    };
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (checks[i].number >= checks[i].bound)
            return error_set(error, "%s counts from 0, so it must be below %s, which is %d",
                             checks[i].name, checks[i].bound_name, checks[i].bound);
    return 0;
}

static const char *typed_or(const struct example_rank *rank, enum fact fact, const char *assumed)
{
    return rank->typed[fact] ? rank->typed[fact] : assumed;
}

/* Checks what was typed, and assumes the other facts. */
static int example_rank_complete(struct example_rank *rank, struct error *error)
{
    struct facts *facts = &rank->facts;
    *facts = FACTS_NONE;
    facts->rank = 0;
    if (read_typed_numbers(rank, error) < 0)
        return -1;
    if (rank->typed_app_sizes && read_app_sizes(rank, error) < 0)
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
    return check_rank_numbers(facts, error);
}

/* Facts about roles follow from the map, and so are never assumed. */
static bool example_rank_assumes(const struct example_rank *rank, enum fact fact)
{
    if (fact == FACT_ROOT_ENDPOINT)
        return !rank->typed[FACT_ROOT_ADDR] || !rank->typed[FACT_PORT];
    return !rank->typed[fact] && !fact_is_of_roles(fact);
}

struct explain_style {
    bool json;
    bool all;          /* also show the variables that no rule names */
    bool show_secrets; /* the guessed ones; those of a secret rule stay masked */
};

struct explanation {
    const struct example_rank *rank;
    struct explain_style style;
    struct env *start;
    /* Of the site's rules, the published maps, and the command line's rules, which have no label.
     */
    struct trace trace;
    struct arena labels;
    bool has_masked_a_guess;
    bool has_assumed_a_value;
};

static struct env *explanation_result(const struct explanation *explanation)
{
    return explanation->trace.innermost->result;
}

/* Applies the next map, which is borrowed. `label` may be NULL. */
static int explanation_apply(struct explanation *explanation, const struct map *map,
                             const char *label, struct error *error)
{
    const struct example_rank *rank = explanation->rank;
    if (rank->typed[FACT_SIZE] || rank->typed_app_sizes)
        map_lint_size(map, rank->facts.size, options_warn, NULL);
    if (label)
        label = check_oom(arena_strdup(&explanation->labels, label));
    return trace_apply(&explanation->trace, map, label, &rank->facts, explanation->start, error);
}

static void mask_if_secret(struct explanation *explanation, struct shown_variable *shown)
{
    if (!shown->value)
        return;
    enum secrecy secrecy = trace_secrecy(&explanation->trace, shown->name, shown->value);
    if (secrecy == SECRECY_NONE)
        return;
    if (secrecy == SECRECY_GUESSED) {
        if (explanation->style.show_secrets)
            return;
        explanation->has_masked_a_guess = true;
    }
    shown->value = NULL;
    shown->secret = true;
}

/* Here and below, `array` is the JSON array to add to, or NULL to print text. `decision` is NULL if
 * no rule changed the variable. */
static void show_variable(struct explanation *explanation, json_t *array, const char *name,
                          const char *reason, const struct decision *decision)
{
    struct shown_variable shown = {
        .name = name,
        .value = env_get(explanation_result(explanation), name),
        .reason = reason,
    };
    if (decision) {
        const struct map_rule *rule = decision->rule;
        shown.is_from_rule = true;
        shown.origin = rule->origin;
        shown.scope = rule->scope ? rule->scope->text : NULL;
        shown.map_label = decision->map->label;
        shown.assumes = decision->inherits;
    } else if (fact_from_name(name) == FACT_NONE) {
        shown.assumes = name;
    }
    explanation->has_assumed_a_value |= shown.assumes != NULL;
    mask_if_secret(explanation, &shown);
    if (array)
        json_array_append_new(array, shown_variable_json(&shown));
    else
        shown_variable_print(&shown);
}

/* First those that rules decided, then the facts, and then the inherited ones: those that a
 * default has left alone, or with --all every one. */
static void show_variables(struct explanation *explanation, json_t *array)
{
    const struct env *result = explanation_result(explanation);
    const struct decision *decision;
    STAILQ_FOREACH(decision, &explanation->trace.decisions, link)
    {
        enum map_kind kind = decision->rule->kind;
        /* The variables that clean removes would outnumber the rest. */
        if (explanation->style.all || kind != MAP_CLEAN)
            show_variable(explanation, array, decision->name, map_kind_name(kind), decision);
    }

    struct env_variable variable;
    for (size_t cursor = 0; env_next(result, &cursor, &variable);) {
        enum fact fact = fact_from_name(variable.name);
        if (fact == FACT_NONE)
            continue;
        bool assumed = example_rank_assumes(explanation->rank, fact);
        show_variable(explanation, array, variable.name, assumed ? "assumed fact" : "fact", NULL);
    }

    for (size_t cursor = 0; env_next(result, &cursor, &variable);) {
        if (fact_from_name(variable.name) != FACT_NONE)
            continue;
        if (!trace_decision(&explanation->trace, variable.name) &&
            (explanation->style.all || trace_names(&explanation->trace, variable.name)))
            show_variable(explanation, array, variable.name, "inherited", NULL);
    }
}

static void show_unmatched_scope(const struct map *map, size_t scope, json_t *array)
{
    struct buffer text = {0};
    struct error escaped;
    map_describe_scope(map, scope, &text);
    error_set(&escaped, "%s", buffer_text(&text));
    buffer_release(&text);
    if (array)
        json_array_append_new(array, report_string(escaped.text));
    else
        printf("# not for this rank: %s\n", escaped.text);
}

static void show_unmatched_scopes(const struct explanation *explanation, json_t *array)
{
    const struct traced_map *traced;
    STAILQ_FOREACH(traced, &explanation->trace.maps, link)
    {
        const struct buffer *matched = &traced->matched_scopes;
        for (size_t scope = 0; scope < map_scope_count(traced->map); scope++)
            if (!bitset_has(matched->data, matched->size, scope))
                show_unmatched_scope(traced->map, scope, array);
    }
}

static json_int_t count_cleaned(const struct explanation *explanation)
{
    json_int_t count = 0;
    const struct decision *decision;
    STAILQ_FOREACH(decision, &explanation->trace.decisions, link)
    {
        if (decision->rule->kind == MAP_CLEAN)
            count++;
    }
    return count;
}

static void explanation_print_text(struct explanation *explanation)
{
    json_int_t cleaned = count_cleaned(explanation);
    show_variables(explanation, NULL);
    show_unmatched_scopes(explanation, NULL);
    if (cleaned > 0 && !explanation->style.all)
        printf("# clean removes %lld more; --all lists them\n", cleaned);
    if (explanation->has_assumed_a_value)
        puts("# a node may have other values than this shell; --from RECORD shows a rank's real "
             "ones");
    if (explanation->has_masked_a_guess)
        puts("# values that look like secrets are masked; --show-secrets shows them");
}

static void explanation_print_json(struct explanation *explanation)
{
    json_t *variables = check_oom(json_array());
    json_t *scopes = check_oom(json_array());
    show_variables(explanation, variables);
    show_unmatched_scopes(explanation, scopes);
    json_t *object = check_oom(json_object());
    json_object_set_new(object, "rank", json_integer(explanation->rank->facts.rank));
    json_object_set_new(object, "variables", variables);
    json_object_set_new(object, "other_scopes", scopes);
    json_object_set_new(object, "cleaned", json_integer(count_cleaned(explanation)));
    report_print_json(object);
}

/* What the command line asks for. */
struct explain_request {
    struct example_rank rank;
    struct explain_style style;
    const char *published; /* a name or a ticket, or NULL */
    struct map *rules;
    const char *save;       /* a path, or NULL */
    const char *record;     /* of --from, or NULL */
    const char *launch;     /* of --launch, or NULL */
    struct map_stack stack; /* the maps that apply before the rules */
};

static int read_request(struct explain_request *request, char **args, struct error *error)
{
    enum {
        OWN_OPTIONS = 6
    };
    struct option_spec options[EXAMPLE_RANK_OPTIONS + OWN_OPTIONS + 1] = {
        [EXAMPLE_RANK_OPTIONS] = {"--all", NULL, NULL, "also show what no rule names",
                                  .flag = &request->style.all},
        {"--show-secrets", NULL, NULL, "show secrets, but for those that --secret names",
         .flag = &request->style.show_secrets},
        {"--json", NULL, NULL, "print JSON", .flag = &request->style.json},
        {"--save", NULL, "FILE", "also write the rules there, as a map file",
         .value = &request->save},
        {"--from", NULL, "FILE", "show what the rank really had, from this record",
         .value = &request->record},
        RECORD_LAUNCH_OPTION(&request->launch),
    };
    example_rank_options(&request->rank, options);
    const struct command_spec command = {
        .verb = "explain",
        .usage = "[MAP | RULES] [OPTION]...",
        .about =
            "Shows what a rank would get, and which rule decides each variable. MAP is the\n"
            "name or ticket of a published map, by default $RANKENV_TICKET; RULES apply after\n"
            "it. This shell's environment stands in for the node's, and facts that you don't\n"
            "give are assumed. With --from nothing is assumed, and --save writes a map that\n"
            "reproduces the rank's environment.",
        .options = options,
    };
    args = options_read(&command, args, request->rules);
    if (*args) {
        request->published = *args;
        args = options_read(&command, args + 1, request->rules);
    }
    if (*args)
        return error_set(error, "explain takes one MAP and runs no command; remove '%.40s'", *args);
    return example_rank_complete(&request->rank, error);
}

/* A file with only comments counts too: it is a map with no rules. */
static bool has_rules(const struct explain_request *request)
{
    return map_rule_count(request->rules) > 0 || map_has_files(request->rules);
}

static int fetch_maps(struct explain_request *request, struct error *error)
{
    const char *carried = env_get(head_env(), TICKET_VARIABLE);
    struct map_handle handle = {.ticket = ""};
    if (request->published || (carried && *carried)) {
        if (maps_open(&handle, request->published, head_env(), error) < 0)
            return error_set(error, "%s%s", error->text, options_file_hint(request->published));
        daemon_close(&handle.daemon);
    }
    if (map_stack_fetch(&request->stack, handle.ticket, head_env(), error) < 0)
        return -1;
    if (request->stack.count == 0 && !has_rules(request))
        return error_set(error, "there are no rules to explain; give some, or name a map from "
                                "rankenv list");
    return map_stack_reconcile(&request->stack, request->rules, error);
}

/* A login node has no GPU. Unless the user has described some, each rank is taken to have one. */
static int assume_gpus(struct survey *survey, struct hardware_facts *hardware, struct arena *arena,
                       struct error *error)
{
    struct buffer list = {0};
    if (hardware->values[HARDWARE_GPUS] || *survey->topology_file || survey->rank.n_variables)
        return 0;
    for (int32_t gpu = 0; gpu < MIN(survey->facts->local_size, MAX_EXAMPLE_GPUS); gpu++)
        buffer_format(&list, "%s%d", gpu ? "," : "", gpu);
    struct env *env = check_oom(env_copy(survey->before));
    env_set_buffer(env, "CUDA_VISIBLE_DEVICES", &list);
    survey->before = env;
    int result =
        hardware_learn(survey, NULL, &(struct launcher_placement){0}, hardware, arena, error);
    env_destroy(env);
    return result;
}

/* This node, or the one in a topology file, stands in for the rank's. */
static int learn_hardware(struct explain_request *request, const struct env *start,
                          struct error *error)
{
    const struct map *maps[MAP_STACK_MAX_MAPS + 2];
    struct facts *facts = &request->rank.facts;
    struct survey survey = {
        .maps = maps, .map_count = request->stack.count + 1, .facts = facts, .before = start};
    unsigned needs = map_stack_needs(&request->stack) | map_needs(request->rules);
    map_stack_list_maps(&request->stack, maps);
    maps[request->stack.count] = request->rules;
    if (!fact_job_of(start))
        facts->job = EXAMPLE_JOB;
    if (!(needs & MAP_NEEDS_HARDWARE))
        return 0;
    if (hardware_learn(&survey, NULL, &(struct launcher_placement){0}, &facts->hardware,
                       &request->stack.arena, error) < 0)
        return -1;
    if (!(needs & MAP_NEEDS_GPUS))
        return 0;
    return assume_gpus(&survey, &facts->hardware, &request->stack.arena, error);
}

static int apply_maps(struct explain_request *request, struct explanation *explanation,
                      struct error *error)
{
    /* Inside a rank, this shell already has the effect of these maps. */
    if (map_stack_revert(&request->stack, explanation->start, error) < 0)
        return -1;
    if (learn_hardware(request, explanation->start, error) < 0)
        return -1;
    for (size_t i = 0; i < request->stack.count; i++) {
        const struct stacked_map *stacked = &request->stack.maps[i];
        char label[64] = "site";
        if (stacked->ticket)
            snprintf(label, sizeof label, "%s version %u", stacked->id, stacked->version);
        if (explanation_apply(explanation, stacked->map, label, error) < 0)
            return -1;
    }
    return explanation_apply(explanation, request->rules, NULL, error);
}

static int explain_maps(struct explain_request *request, struct error *error)
{
    struct explanation explanation = {.rank = &request->rank,
                                      .style = request->style,
                                      .start = check_oom(env_copy(head_plain_env()))};
    int result = apply_maps(request, &explanation, error);
    if (result < 0)
        goto out;
    if (request->style.json)
        explanation_print_json(&explanation);
    else
        explanation_print_text(&explanation);
    /* An environment that is too large for exec is still shown, and then reported. */
    result = exec_check_size(NULL, check_oom(env_array(explanation_result(&explanation))), error);
    struct error unmet;
    if (trace_check_requirements(&explanation.trace, explanation_result(&explanation), &unmet) < 0)
        log_error("warning: a rank with this shell's environment would not start: %s", unmet.text);
out:
    trace_release(&explanation.trace);
    arena_release(&explanation.labels);
    env_destroy(explanation.start);
    return result;
}

/* A file that was written by hand is not overwritten, since its comments would be lost. */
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

/* A new file is readable only by its owner, since the text may hold secrets. */
static int write_map_file(const char *path, const struct buffer *text, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return error_set(error, "can't write %s: %m", path);
    int result = 0;
    if (io_write_all(fd, text->data, text->size) < 0)
        result = error_set(error, "can't write %s: %m", path);
    if (close(fd) < 0)
        result = error_set(error, "can't write %s: %m", path);
    return result;
}

static int save_map(const struct map *map, const char *path, struct error *error)
{
    if (strcmp(path, "-") == 0)
        return error_set(error, "--save writes secrets too, so it takes a file and not -");
    if (!may_overwrite(path))
        return error_set(error, "%s was not written by rankenv; remove it, or choose another name",
                         path);
    struct buffer text = {0};
    int result = map_to_text(map, &text, error);
    if (result == 0)
        result = write_map_file(path, &text, error);
    buffer_release(&text);
    return result;
}

/* Saves the command line's rules, or the innermost map if there are none. */
static int save_rules(const struct explain_request *request, struct error *error)
{
    const struct map_stack *stack = &request->stack;
    return save_map(has_rules(request) ? request->rules : stack->maps[stack->count - 1].map,
                    request->save, error);
}

static int explain_record(const struct explain_request *request, struct error *error)
{
    const struct example_rank *rank = &request->rank;
    bool has_other_facts = rank->typed_app_sizes;
    for (enum fact fact = 0; fact < FACT_NONE; fact++)
        has_other_facts |= rank->typed[fact] && fact != FACT_RANK && fact != FACT_HOST;
    if (has_other_facts || request->published || has_rules(request))
        return error_set(error, "--from takes no map or rules, and finds its rank by --rank, "
                                "--host and --launch alone");

    struct recall recall = {.path = request->record,
                            .launch = request->launch,
                            .rank = rank->typed[FACT_RANK] ? rank->facts.rank : FACT_UNKNOWN,
                            .host = rank->typed[FACT_HOST],
                            .json = request->style.json,
                            .all = request->style.all,
                            .reproduction = request->save ? request->rules : NULL};
    if (recall_rank(&recall, error) < 0)
        return -1;
    return request->save ? save_map(request->rules, request->save, error) : 0;
}

int verb_explain(char **args)
{
    struct explain_request request = {.rules = check_oom(map_create())};
    struct error error;
    int result = -1;
    if (read_request(&request, args, &error) < 0)
        goto out;
    if (request.record) {
        result = explain_record(&request, &error);
        goto out;
    }
    if (request.launch) {
        error_set(&error, "--launch picks a launch of a record, so it needs --from FILE");
        goto out;
    }
    if (fetch_maps(&request, &error) < 0)
        goto out;
    if (request.save && save_rules(&request, &error) < 0)
        goto out;
    result = explain_maps(&request, &error);
out:
    map_stack_release(&request.stack);
    buffer_release(&request.rank.app_sizes);
    map_destroy(request.rules);
    return result < 0 ? log_error("%s", error.text) : 0;
}
