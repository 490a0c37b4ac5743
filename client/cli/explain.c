/* rankenv explain: what a rank would get. This shell's environment stands in for the node's. */
#include <stdio.h>

#include "client/cli/explanation.h"
#include "client/cli/head.h"
#include "client/cli/imagined_rank.h"
#include "client/cli/slips.h"
#include "client/cli/verbs.h"
#include "client/common/chain.h"
#include "client/common/maps.h"
#include "proto/base/program.h"

struct request {
    struct imagined_rank rank;
    struct explanation_style style;
    const char *published; /* a name or a ticket, or NULL */
    struct map *rules;
    struct chain chain; /* the maps that apply before the rules */
};

static int read_request(struct request *request, char **args, struct error *error)
{
    struct option_spec options[IMAGINED_RANK_OPTIONS + 4] = {
        [IMAGINED_RANK_OPTIONS] = {"--all", NULL, NULL, "also show what no rule names",
                                   .flag = &request->style.all},
        {"--show-secrets", NULL, NULL, "show secrets, but for those that --secret names",
         .flag = &request->style.show_secrets},
        {"--json", NULL, NULL, "print JSON", .flag = &request->style.json},
    };
    imagined_rank_options(&request->rank, options);
    const struct command_spec command = {
        "explain", "[MAP | RULES] [OPTION]...",
        "Shows what a rank would get, and which rule decides each variable. MAP is the\n"
        "name or ticket of a published map, by default $RANKENV_TICKET; RULES apply after\n"
        "it. This shell's environment stands in for the node's, and facts that you don't\n"
        "give are assumed.",
        options};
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

static int fetch_maps(struct request *request, struct error *error)
{
    const char *carried = env_get(head_env(), TICKET_VARIABLE);
    struct map_handle handle = {.ticket = ""};
    if (request->published || (carried && *carried)) {
        if (maps_open(&handle, request->published, head_env(), error) < 0)
            return error_set(error, "%s%s", error->text, slips_file_hint(request->published));
        daemon_close(&handle.daemon);
    }
    if (chain_fetch(&request->chain, handle.ticket, head_env(), error) < 0)
        return -1;
    if (request->chain.count == 0 && map_rule_count(request->rules) == 0)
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
    for (size_t i = 0; i < request->chain.count; i++) {
        const struct layer *layer = &request->chain.layers[i];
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
    struct explanation *explanation = explanation_create(&request->rank.facts, head_plain_env());
    int result = apply_all(request, explanation, error);
    if (result == 0) {
        explanation_print(explanation, &request->style);
        result = explanation_check_size(explanation, error);
    }
    explanation_destroy(explanation);
    return result;
}

int verb_explain(char **args)
{
    struct request request = {.rules = must(map_create())};
    struct error error;
    bool done = read_request(&request, args, &error) == 0 && fetch_maps(&request, &error) == 0 &&
                explain(&request, &error) == 0;
    chain_release(&request.chain);
    imagined_rank_release(&request.rank);
    map_destroy(request.rules);
    return done ? 0 : complain("%s", error.text);
}
