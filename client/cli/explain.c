/* rankenv explain: what a rank would get. This shell's environment stands in for the node's. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/explanation.h"
#include "client/cli/head.h"
#include "client/cli/hints.h"
#include "client/cli/imagined_rank.h"
#include "client/cli/verbs.h"
#include "client/inject/map_stack.h"
#include "client/rpc/maps.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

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
