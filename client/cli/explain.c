/* rankenv explain: what a rank would get. This shell's environment stands in for the node's. */
#include <stdlib.h>
#include <unistd.h>

#include "client/cli/explanation.h"
#include "client/cli/imagined_rank.h"
#include "client/cli/verbs.h"
#include "proto/base/program.h"

struct request {
    struct imagined_rank rank;
    struct explanation_style style;
    const char *published; /* a name or a ticket, or NULL */
    struct map *rules;
};

static int read_request(struct request *request, char **args, struct error *error)
{
    struct option_spec options[IMAGINED_RANK_OPTIONS + 3] = {
        [IMAGINED_RANK_OPTIONS] = {"--all", NULL, NULL, "also show what no rule names",
                                   .flag = &request->style.all},
        {"--json", NULL, NULL, "print JSON", .flag = &request->style.json},
    };
    imagined_rank_options(&request->rank, options);
    const struct command_spec command = {
        "explain", "[MAP | RULES] [OPTION]...",
        "Shows what a rank would get, and which rule decides each variable. MAP is the\n"
        "name or ticket of a published map, by default $RANKENV_TICKET. This shell's\n"
        "environment stands in for the node's, and facts that you don't give are assumed.",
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

static int explain(const struct request *request, struct error *error)
{
    struct explanation *explanation = explanation_create(&request->rank.facts, environ);
    int result = explanation_apply(explanation, request->rules, NULL, error);
    if (result == 0) {
        if (request->rank.typed[FACT_SIZE] || request->rank.typed_app_sizes)
            map_lint_size(request->rules, request->rank.facts.size, options_warn, NULL);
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
    bool done = read_request(&request, args, &error) == 0 && explain(&request, &error) == 0;
    imagined_rank_release(&request.rank);
    map_destroy(request.rules);
    return done ? 0 : complain("%s", error.text);
}
