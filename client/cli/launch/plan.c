#include "client/cli/launch/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/launch/deal.h"
#include "proto/base/program.h"
#include "proto/base/text.h"
#include "proto/launch/pattern.h"
#include "proto/map/facts.h"

enum {
    DEFAULT_GRACE_S = 3
};

static const char about[] =
    "Starts the ranks and gives each the map. With no hosts and no allocation they run\n"
    "on this machine. Rules before the first program cover all; later ones, their own.\n"
    "\n"
    "  rankenv launch -n 4 A=1 ./app\n"
    "  rankenv launch -H n1:2,n2:2 --preset torch python train.py\n"
    "  rankenv launch -n 1 A=x ./server : -n 3 A=y ./worker";

/* What is read before it can go into the plan. */
struct draft {
    struct plan *plan;
    struct deal deal;
    uint32_t app_size;
    const char *app_folder;
    const char *first_folder;
    struct buffer apps;          /* of struct plan_app */
    struct buffer launcher_args; /* of char * */
};

static _Noreturn void refuse(const struct error *error)
{
    _exit(complain("%s", error->text));
}

static int choose(const char *value, const char *const *names, const char *choices,
                  struct error *error)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(value, names[i]) == 0)
            return i;
    return error_set(error, "'%s' is not one of %s", value, choices);
}

static int take_placement(void *cyclic, const char *value, struct error *error)
{
    int choice = choose(value, (const char *[]){"block", "cyclic", NULL}, "block, cyclic", error);
    *(bool *)cyclic = choice == 1;
    return choice < 0 ? -1 : 0;
}

static int take_binding(void *arg, const char *value, struct error *error)
{
    static const char *const units[] = {"none", "thread", "core", "numa", "socket", NULL};
    struct plan *plan = arg;
    size_t length = strcspn(value, ":");
    int choice = choose(must(arena_copy(&plan->arena, value, length)), units,
                        "none, thread, core, numa, socket", error);
    if (choice < 0)
        return -1;
    plan->binding = choice;
    plan->binding_width = 1;
    return value[length] ? reach_take_count(&plan->binding_width, value + length + 1, error) : 0;
}

static int take_pattern(void *pattern, const char *value, struct error *error)
{
    *(const char **)pattern = value;
    if (!*value)
        return error_set(error, "the file's name is empty");
    return pattern_check(value, error) < 0 ? -1 : 0;
}

static int take_launcher_arg(void *list, const char *value, struct error *error)
{
    return buffer_append(list, &value, sizeof value) < 0 ? error_no_memory(error) : 0;
}

/* Where the shell thinks that we are, which other nodes are likelier to have than the real path. */
static const char *current_folder(struct plan *plan)
{
    char *folder = get_current_dir_name();
    if (!folder)
        _exit(complain("can't find the working directory (%s); cd to one that exists",
                       strerror(errno)));
    const char *kept = must(arena_strdup(&plan->arena, folder));
    free(folder);
    return kept;
}

static const char *absolute(struct plan *plan, const char *path, bool is_pattern)
{
    if (!path || *path == '/')
        return path;
    struct buffer whole = {0};
    for (const char *at = current_folder(plan); *at; at++)
        buffer_append(&whole, is_pattern && *at == '%' ? "%%" : at, 1 + (is_pattern && *at == '%'));
    if (strcmp(path, ".") != 0)
        buffer_format(&whole, "%s%s", whole.size > 1 ? "/" : "", path);
    const char *kept = must(whole.failed ? NULL : arena_strdup(&plan->arena, whole.data));
    buffer_release(&whole);
    return kept;
}

/* Reads one program with what stands before it. Returns the words after its ":", or NULL. */
static char **read_app(struct draft *draft, const struct command_spec *command, char **args)
{
    struct plan *plan = draft->plan;
    struct error error;
    uint32_t number = (uint32_t)(draft->apps.size / sizeof(struct plan_app));
    struct map *rules = number ? must(map_create()) : plan->map;
    draft->app_size = 0;
    draft->app_folder = number ? draft->first_folder : ".";
    char **words = options_read(command, args, rules);
    if (number == 0) {
        draft->first_folder = draft->app_folder;
    } else {
        if (map_extend_app(plan->map, rules, number, &error) < 0)
            refuse(&error);
        map_destroy(rules);
    }

    size_t count = 0;
    while (words[count] && strcmp(words[count], ":") != 0)
        count++;
    if (count == 0)
        _exit(
            complain("no program given%s; see rankenv launch --help", number ? " after ':'" : ""));
    struct plan_app app = {
        .size = draft->app_size,
        .argv = must(arena_alloc(&plan->arena, (count + 1) * sizeof(char *))),
        .folder = absolute(plan, draft->app_folder, false),
    };
    memcpy(app.argv, words, count * sizeof(char *));
    app.argv[count] = NULL;
    must_succeed(buffer_append(&draft->apps, &app, sizeof app));
    return words[count] ? words + count + 1 : NULL;
}

static void read_apps(struct draft *draft, char **args)
{
    struct plan *plan = draft->plan;
    const struct option_spec own[] = {
        {"--ranks", "-n", "N", "ranks of this program (default: one for each slot)",
         .take = reach_take_count, .arg = &draft->app_size},
        {"--ranks-per-host", NULL, "N", "in place of each host's slots", .take = reach_take_count,
         .arg = &draft->deal.per_host},
        {"--oversubscribe", NULL, NULL, "allow more ranks than slots",
         .flag = &draft->deal.may_overflow},
        {"--placement", NULL, "HOW", "block (default), or cyclic: one to each host in turn",
         .take = take_placement, .arg = &plan->cyclic},
        {"--bind", NULL, "UNIT[:N]", "bind each rank to N of: thread, core, numa, socket; or none",
         .take = take_binding, .arg = plan},
        {"--chdir", "-C", "FOLDER", "the working directory", .value = &draft->app_folder},
        {"--label", "-l", NULL, "start each line of output with its rank", .flag = &plan->label},
        {"--output", "-o", "FILE", "write output there; %r is the rank, %h its host",
         .take = take_pattern, .arg = &plan->output},
        {"--error", NULL, "FILE", "the same for errors (default: with --output)",
         .take = take_pattern, .arg = &plan->error},
        {"--no-stdin", NULL, NULL, "don't pass standard input to rank 0", .flag = &plan->no_stdin},
        {"--time", "-t", "TIME", "end the job after 90s, 15m, 2h ..., with status 124",
         .take = reach_take_seconds, .arg = &plan->time_limit_s},
        {"--grace", NULL, "TIME", "from asking ranks to end until killing them (default 3s)",
         .take = reach_take_seconds, .arg = &plan->grace_s},
        {"--via", NULL, "HOW", "native, srun, openmpi, hydra, jsrun or auto (default)",
         .value = &plan->via},
        {"--launcher-arg", NULL, "WORD", "pass one more word to that launcher",
         .take = take_launcher_arg, .arg = &draft->launcher_args},
        {"--dry-run", NULL, NULL, "show what would run, and run nothing", .flag = &plan->dry_run},
        {"--verbose", "-v", NULL, "say how the ranks are started, and why", .flag = &plan->verbose},
    };
    struct option_spec options[REACH_OPTIONS + COUNT_OF(own) + 1] = {0};
    memcpy(options, own, sizeof own);
    reach_init(&plan->reach, options + COUNT_OF(own));
    const struct command_spec command = {
        .verb = "launch",
        .usage = "[OPTIONS] RULES [--] PROGRAM... [: -n N RULES [--] PROGRAM...]...",
        .about = about,
        .options = options,
    };
    while (args)
        args = read_app(draft, &command, args);
}

static int count_ranks(struct draft *draft, struct error *error)
{
    const struct plan *plan = draft->plan;
    for (size_t i = 0; i < plan->app_count; i++) {
        if (plan->app_count > 1 && plan->apps[i].size == 0)
            return error_set(error, "%s has no -n; with several programs, each needs one",
                             plan->apps[i].argv[0]);
        draft->deal.size += plan->apps[i].size;
        if (draft->deal.size > FACTS_MOST_RANKS)
            return error_set(error, "the programs have over the limit of 16,777,216 ranks");
    }
    return 0;
}

static int place(struct draft *draft, struct error *error)
{
    struct plan *plan = draft->plan;
    plan->source = plan->reach.named.count ? PLAN_NAMED_HOSTS : PLAN_THIS_MACHINE;
    int allocated = reach_take_hosts(&plan->reach, &plan->hosts, error);
    if (allocated < 0 || count_ranks(draft, error) < 0)
        return -1;
    if (allocated)
        plan->source = PLAN_ALLOCATION;
    /* An allocation's counts are only a default: salloc -N4 says one task for each whole node. */
    draft->deal.may_overflow |= allocated && !draft->deal.per_host;
    draft->deal.cyclic = plan->cyclic;
    int64_t size = deal_ranks(&plan->hosts, draft->deal, error);
    if (size < 0)
        return -1;
    plan->size = (uint32_t)size;
    if (plan->app_count == 1)
        plan->apps[0].size = plan->size;
    return 0;
}

void plan_read(struct plan *plan, char **args)
{
    *plan = (struct plan){.map = must(map_create()), .grace_s = DEFAULT_GRACE_S, .via = "auto"};
    struct draft draft = {.plan = plan};
    struct error error;
    read_apps(&draft, args);
    plan->app_count = draft.apps.size / sizeof *plan->apps;
    plan->apps = must(buffer_take(&draft.apps));
    take_launcher_arg(&draft.launcher_args, NULL, &error);
    plan->launcher_args = must(buffer_take(&draft.launcher_args));
    plan->output = absolute(plan, plan->output, true);
    plan->error = plan->error ? absolute(plan, plan->error, true) : plan->output;
    if (place(&draft, &error) < 0)
        refuse(&error);
}

void plan_release(struct plan *plan)
{
    free(plan->apps);
    free(plan->launcher_args);
    hosts_release(&plan->hosts);
    map_destroy(plan->map);
    reach_release(&plan->reach);
    arena_release(&plan->arena);
}

struct layout plan_layout(const struct plan *plan)
{
    uint32_t nodes = (uint32_t)plan->hosts.count;
    uint32_t *counts = must_calloc(nodes, sizeof *counts);
    for (uint32_t node = 0; node < nodes; node++)
        counts[node] = plan->hosts.items[node].slots;
    struct layout layout;
    must_succeed(layout_init(&layout, counts, nodes, plan->cyclic, nodes));
    free(counts);
    return layout;
}

uint32_t *plan_ranks_by_host(const struct plan *plan)
{
    struct layout layout = plan_layout(plan);
    uint32_t *next = must_calloc(layout.nodes, sizeof *next);
    for (uint32_t node = 0, first = 0; node < layout.nodes;
         first += plan->hosts.items[node++].slots)
        next[node] = first;
    uint32_t *ranks = must_calloc(plan->size, sizeof *ranks);
    for (uint32_t rank = 0; rank < plan->size; rank++)
        ranks[next[layout.node_of[rank]]++] = rank;
    layout_release(&layout);
    free(next);
    return ranks;
}
