
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/backend/plan.h"
#include "client/cli/launch/assign_hosts.h"
#include "client/cli/launch/foreign_flags.h"
#include "client/cli/launch/node_options.h"
#include "client/cli/launch/via.h"
#include "client/cli/verbs.h"
#include "proto/step/output_pattern.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    DEFAULT_GRACE_S = 3
};

static const char about[] =
    "Starts the ranks and gives each the map. With no hosts and no allocation they run\n"
    "on this machine. Rules before the first program cover all; later ones, their own.\n"
    "\n"
    "  rankenv launch -n 4 A=1 ./app\n"
    "  rankenv launch -H n1:2,n2:2 --preset torch python train.py\n"
    "  rankenv launch -n 1 A=x ./server : -n 3 A=y ./worker\n"
    "\n"
    "The common flags of mpirun are understood too, such as -np, --host and --bind-to.";

/* What is read before it can go into the plan. */
struct draft {
    struct plan *plan;
    struct plan_app app; /* in hand, with its paths as typed */
    struct app_hosts wish;
    struct plan_app first;
    struct foreign_flags foreign;
    struct buffer apps;          /* of struct plan_app */
    struct buffer wishes;        /* of struct app_hosts */
    struct buffer launcher_args; /* of char * */
};

static _Noreturn void refuse(const struct error *error)
{
    _exit(log_error("%s", error->text));
}

static int choose(const char *value, const char *const *names, const char *choices,
                  struct error *error)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(value, names[i]) == 0)
            return i;
    return error_set(error, "'%s' is not one of %s", value, choices);
}

static int take_placement(void *arg, const char *value, struct error *error)
{
    int choice = choose(value, (const char *[]){"block", "cyclic", NULL}, "block, cyclic", error);
    struct app_hosts *wish = arg;
    wish->deal.cyclic = choice == 1;
    wish->names_placement = true;
    return choice < 0 ? -1 : 0;
}

static int take_binding(void *arg, const char *value, struct error *error)
{
    static const char *const units[] = {"none", "thread", "core", "numa", "socket", NULL};
    struct draft *draft = arg;
    size_t length = strcspn(value, ":");
    int choice = choose(check_oom(arena_copy(&draft->plan->arena, value, length)), units,
                        "none, thread, core, numa, socket", error);
    if (choice < 0)
        return -1;
    draft->app.binding = choice;
    draft->app.names_binding = true;
    return value[length]
               ? node_options_take_count(&draft->app.binding_width, value + length + 1, error)
               : 0;
}

static int take_spread(void *spread, const char *value, struct error *error)
{
    int choice = choose(value, (const char *[]){"numa", "socket", NULL}, "numa, socket", error);
    *(enum plan_binding *)spread = choice == 0 ? PLAN_BIND_NUMA : PLAN_BIND_SOCKET;
    return choice < 0 ? -1 : 0;
}

static int refuse_after_colon(void *name, const char *value, struct error *error)
{
    return error_set(error, "%s covers every program; put it before the first", (const char *)name);
}

static int take_pattern(void *pattern, const char *value, struct error *error)
{
    *(const char **)pattern = value;
    if (!*value)
        return error_set(error, "the file's name is empty");
    return output_pattern_check(value, error) < 0 ? -1 : 0;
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
        _exit(log_error("can't find the working directory (%s); cd to one that exists",
                        strerror(errno)));
    const char *kept = check_oom(arena_strdup(&plan->arena, folder));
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
    const char *kept = check_oom(whole.failed ? NULL : arena_strdup(&plan->arena, whole.data));
    buffer_release(&whole);
    return kept;
}

static size_t count_apps(const struct draft *draft)
{
    return draft->apps.size / sizeof(struct plan_app);
}

/* A later program has the first one's settings where it has none of its own. */
static void inherit(struct plan_app *app, const struct plan_app *first)
{
    app->folder = app->folder ? app->folder : first->folder;
    app->output = app->output ? app->output : first->output;
    app->error = app->error ? app->error : first->error;
    if (app->names_binding || app->cpus_per_rank || app->spread)
        return;
    app->binding = first->binding;
    app->binding_width = first->binding_width;
    app->spread = first->spread;
    app->cpus_per_rank = first->cpus_per_rank;
    app->names_binding = first->names_binding;
}

static void settle(struct plan *plan, struct plan_app *app)
{
    app->folder = absolute(plan, app->folder ? app->folder : ".", false);
    app->output = absolute(plan, app->output, true);
    app->error = app->error ? absolute(plan, app->error, true) : app->output;
    if (!app->names_binding)
        app->binding = app->cpus_per_rank ? PLAN_BIND_THREAD : app->spread;
    if (!app->binding_width)
        app->binding_width =
            app->cpus_per_rank && app->binding <= PLAN_BIND_CORE ? app->cpus_per_rank : 1;
}

/* Reads one program with what stands before it. Returns the words after its ":", or NULL. */
static char **read_app(struct draft *draft, const struct command_spec *command, char **args)
{
    struct plan *plan = draft->plan;
    struct plan_app *app = &draft->app;
    struct error error;
    uint32_t number = (uint32_t)count_apps(draft);
    struct map *rules = number ? check_oom(map_create()) : plan->map;
    *app = (struct plan_app){0};
    draft->wish = (struct app_hosts){0};
    char **words = options_read(command, args, rules);
    if (number == 0) {
        draft->first = *app;
        if (draft->foreign.folder_is_own)
            draft->first.folder = draft->foreign.common_folder;
    } else {
        if (map_extend_app(plan->map, rules, number, &error) < 0)
            refuse(&error);
        map_destroy(rules);
        inherit(app, &draft->first);
    }

    size_t count = 0;
    while (words[count] && strcmp(words[count], ":") != 0)
        count++;
    if (count == 0)
        _exit(
            log_error("no program given%s; see rankenv launch --help", number ? " after ':'" : ""));
    app->argv = check_oom(arena_alloc(&plan->arena, (count + 1) * sizeof(char *)));
    memcpy(app->argv, words, count * sizeof(char *));
    app->argv[count] = NULL;
    settle(plan, app);
    draft->wish.hosts = node_options_take_named(&plan->node_options);
    check_oom_status(buffer_append(&draft->apps, app, sizeof *app));
    check_oom_status(buffer_append(&draft->wishes, &draft->wish, sizeof draft->wish));
    return words[count] ? words + count + 1 : NULL;
}

static char **respell(void *arg, char **words, struct error *error)
{
    struct draft *draft = arg;
    return foreign_flags_respell(&draft->foreign, words, count_apps(draft), &draft->plan->arena,
                                 error);
}

static void refuse_job_options(struct option_spec *options)
{
    static const char *const of_the_job[] = {
        "--label", "--no-stdin",     "--unbuffered", "--pty", "--time",   "--grace",
        "--via",   "--launcher-arg", "--start",      "--ssh", "--fanout", "--node-timeout",
        NULL};
    for (struct option_spec *option = options; option->name; option++) {
        if (text_is_one_of(option->name, of_the_job)) {
            option->take = refuse_after_colon;
            option->arg = (char *)option->name;
        }
    }
}

static void read_apps(struct draft *draft, char **args)
{
    struct plan *plan = draft->plan;
    struct plan_app *app = &draft->app;
    const struct option_spec own[] = {
        {"--ranks", "-n", "N", "ranks of this program (default: one for each slot)",
         .take = node_options_take_count, .arg = &app->size},
        {"--ranks-per-host", NULL, "N", "in place of each host's slots",
         .take = node_options_take_count, .arg = &draft->wish.deal.per_host},
        {"--oversubscribe", NULL, NULL, "allow more ranks than slots, CPUs to bind to, or GPUs",
         .flag = &plan->may_oversubscribe},
        {"--placement", NULL, "HOW", "block (default), or cyclic: one to each host in turn",
         .take = take_placement, .arg = &draft->wish},
        {"--cpus-per-rank", "-c", "N", "bind each rank to N CPUs of its own",
         .take = node_options_take_count, .arg = &app->cpus_per_rank},
        {"--bind", NULL, "UNIT[:N]", "bind each rank to N of: thread, core, numa, socket; or none",
         .take = take_binding, .arg = draft},
        {"--spread", NULL, "UNIT", "put a host's ranks on each numa or socket in turn",
         .take = take_spread, .arg = &app->spread},
        {"--chdir", "-C", "FOLDER", "the working directory", .value = &app->folder},
        {"--label", "-l", NULL, "start each line of output with its rank", .flag = &plan->label},
        {"--output", "-o", "FILE", "write output there; %r is the rank, %h its host",
         .take = take_pattern, .arg = &app->output},
        {"--error", NULL, "FILE", "the same for errors (default: with --output)",
         .take = take_pattern, .arg = &app->error},
        {"--unbuffered", NULL, NULL, "write each line at once, also to a file or a pipe",
         .flag = &plan->unbuffered},
        {"--pty", NULL, NULL, "give rank 0 a terminal, for a shell or a debugger",
         .flag = &plan->pty},
        {"--no-stdin", NULL, NULL, "don't pass standard input to rank 0", .flag = &plan->no_stdin},
        {"--time", "-t", "TIME", "end the job after 90s, 15m, 2h ..., with status 124",
         .take = node_options_take_seconds, .arg = &plan->time_limit_s},
        {"--grace", NULL, "TIME", "from asking ranks to end until killing them (default 3s)",
         .take = node_options_take_seconds, .arg = &plan->grace_s},
        {"--via", NULL, "HOW", "native, srun, openmpi, hydra, jsrun or auto (default)",
         .value = &plan->via},
        {"--launcher-arg", NULL, "WORD", "pass one more word to that launcher",
         .take = take_launcher_arg, .arg = &draft->launcher_args},
        {"--dry-run", NULL, NULL, "show what would run and where, and start no rank",
         .flag = &plan->dry_run},
        {"--verbose", "-v", NULL, "say how the ranks are started, and where",
         .flag = &plan->verbose},
    };
    struct option_spec options[NODE_OPTION_COUNT + COUNT_OF(own) + 1] = {0};
    memcpy(options, own, sizeof own);
    node_options_init(&plan->node_options, options + COUNT_OF(own));
    const struct command_spec command = {
        .verb = "launch",
        .usage = "[OPTIONS] RULES [--] PROGRAM... [: [OPTIONS] RULES [--] PROGRAM...]...",
        .about = about,
        .options = options,
        .respell = respell,
        .arg = draft,
    };
    args = read_app(draft, &command, args);
    if (args)
        refuse_job_options(options);
    while (args)
        args = read_app(draft, &command, args);
}

static void plan_read(struct plan *plan, char **args)
{
    const char *via = getenv("RANKENV_VIA");
    *plan = (struct plan){.map = check_oom(map_create()),
                          .grace_s = DEFAULT_GRACE_S,
                          .via = via && *via ? via : "auto"};
    struct draft draft = {.plan = plan};
    struct error error;
    read_apps(&draft, args);
    plan->app_count = count_apps(&draft);
    plan->apps = check_oom(buffer_take(&draft.apps));
    take_launcher_arg(&draft.launcher_args, NULL, &error);
    plan->launcher_args = check_oom(buffer_take(&draft.launcher_args));
    if (plan->pty && (plan->label || plan->apps[0].error))
        _exit(log_error(
            "--pty passes rank 0's terminal on as it is; drop --label, --output and --error"));
    if (assign_hosts(plan, (struct app_hosts *)(void *)draft.wishes.data, &error) < 0)
        refuse(&error);
    buffer_release(&draft.wishes);
    table_release(&draft.foreign.own_variables);
}

static void plan_release(struct plan *plan)
{
    free(plan->apps);
    free(plan->launcher_args);
    free(plan->runs);
    hosts_release(&plan->hosts);
    hosts_release(&plan->slots);
    map_destroy(plan->map);
    node_options_release(&plan->node_options);
    arena_release(&plan->arena);
}
/* rankenv launch: reads the plan, and hands it to the way of launching that it asks for. */

int verb_launch(char **args)
{
    struct plan plan;
    plan_read(&plan, args);
    int status = via_launch(&plan);
    plan_release(&plan);
    return status;
}
