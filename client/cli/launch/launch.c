/* rankenv launch: reads the command line into a plan, and hands that to via.h.
 *
 * The line is one or more programs with ":" between them, each after its own options and rules. One
 * option table serves them all, and points at the program that is being read. A mistake prints one
 * line and exits with 125. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/backend/plan.h"
#include "client/cli/launch/assign_hosts.h"
#include "client/cli/launch/foreign_flags.h"
#include "client/cli/launch/node_options.h"
#include "client/cli/launch/via.h"
#include "client/cli/record/recorder.h"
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

/* What has been read, until it can go into the plan. */
struct plan_reader {
    struct plan *plan;
    struct plan_app app; /* the one being read, with its paths as typed */
    struct host_request host_request;
    struct plan_app defaults; /* what later programs inherit from the first */
    struct foreign_flags foreign;
    struct buffer apps;          /* of struct plan_app */
    struct buffer host_requests; /* of struct host_request */
    struct buffer launcher_args; /* of char * */
};

static _Noreturn void exit_with_error(const struct error *error)
{
    _exit(log_error("%s", error->text));
}

/* Returns the value's index in `names`, or -1. `choices` is the same list for the message. */
static int parse_choice(const char *value, const char *const *names, const char *choices,
                        struct error *error)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(value, names[i]) == 0)
            return i;
    return error_set(error, "'%s' is not one of %s", value, choices);
}

static int parse_placement(void *arg, const char *value, struct error *error)
{
    struct host_request *request = arg;
    if (parse_choice(value, (const char *[]){"block", "cyclic", NULL}, "block, cyclic", error) < 0)
        return -1;
    request->distribution.cyclic = strcmp(value, "cyclic") == 0;
    request->names_placement = true;
    return 0;
}

static int parse_binding(void *arg, const char *value, struct error *error)
{
    /* In the order of enum plan_binding. */
    static const char *const units[] = {"none", "thread", "core", "numa", "socket", "gpu", NULL};
    struct plan_reader *reader = arg;
    size_t length = strcspn(value, ":");
    const char *unit = check_oom(arena_copy(&reader->plan->arena, value, length));
    int binding = parse_choice(unit, units, "none, thread, core, numa, socket, gpu", error);
    if (binding < 0)
        return -1;
    reader->app.binding = binding;
    reader->app.names_binding = true;
    if (!value[length])
        return 0;
    return node_options_parse_count(&reader->app.binding_width, value + length + 1, error);
}

static int parse_spread(void *spread, const char *value, struct error *error)
{
    if (parse_choice(value, (const char *[]){"numa", "socket", NULL}, "numa, socket", error) < 0)
        return -1;
    *(enum plan_binding *)spread = strcmp(value, "numa") == 0 ? PLAN_BIND_NUMA : PLAN_BIND_SOCKET;
    return 0;
}

static int refuse_after_colon(void *name, const char *value, struct error *error)
{
    return error_set(error, "%s covers every program; put it before the first", (const char *)name);
}

static int parse_pattern(void *pattern, const char *value, struct error *error)
{
    *(const char **)pattern = value;
    if (!*value)
        return error_set(error, "the file's name is empty");
    return output_pattern_check(value, error) < 0 ? -1 : 0;
}

static int add_launcher_arg(void *list, const char *value, struct error *error)
{
    check_oom_status(buffer_append(list, &value, sizeof value));
    return 0;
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

/* NULL stays NULL. In a pattern, any "%" in the working directory's name is escaped. */
static const char *make_absolute(struct plan *plan, const char *path, bool is_pattern)
{
    if (!path || *path == '/')
        return path;
    struct buffer whole = {0};
    for (const char *at = current_folder(plan); *at; at++) {
        if (is_pattern && *at == '%')
            buffer_add_char(&whole, '%');
        buffer_add_char(&whole, *at);
    }
    if (strcmp(path, ".") != 0)
        buffer_format(&whole, "%s%s", whole.size > 1 ? "/" : "", path);
    const char *kept = check_oom(arena_strdup(&plan->arena, xbuffer_text(&whole)));
    buffer_release(&whole);
    return kept;
}

static size_t count_apps(const struct plan_reader *reader)
{
    return reader->apps.size / sizeof(struct plan_app);
}

/* A later program has the first one's settings where it has none of its own. */
static void inherit_settings(struct plan_app *app, const struct plan_app *first)
{
    if (!app->folder)
        app->folder = first->folder;
    if (!app->output)
        app->output = first->output;
    if (!app->error)
        app->error = first->error;
    /* The options of binding make sense only together, so it inherits all of them or none. */
    if (app->names_binding || app->cpus_per_rank || app->spread)
        return;
    app->binding = first->binding;
    app->binding_width = first->binding_width;
    app->spread = first->spread;
    app->cpus_per_rank = first->cpus_per_rank;
    app->names_binding = first->names_binding;
}

static void complete_app(struct plan *plan, struct plan_app *app)
{
    app->folder = make_absolute(plan, app->folder ? app->folder : ".", false);
    app->output = make_absolute(plan, app->output, true);
    app->error = app->error ? make_absolute(plan, app->error, true) : app->output;
    if (!app->names_binding)
        app->binding = app->cpus_per_rank ? PLAN_BIND_THREAD : app->spread;
    if (app->binding == PLAN_BIND_GPU && app->spread)
        _exit(log_error("--bind gpu puts each rank where its GPU is; drop --spread"));
    if (app->binding_width)
        return;
    /* --cpus-per-rank counts threads or cores, but never whole NUMA nodes or sockets. */
    if (app->binding == PLAN_BIND_GPU || (app->cpus_per_rank && app->binding <= PLAN_BIND_CORE))
        app->binding_width = app->cpus_per_rank;
    else
        app->binding_width = 1;
}

/* Reads one program with what stands before it. Returns the words after its ":", or NULL. */
static char **read_app(struct plan_reader *reader, const struct command_spec *command, char **args)
{
    struct plan *plan = reader->plan;
    struct plan_app *app = &reader->app;
    struct error error;
    uint32_t number = (uint32_t)count_apps(reader);
    struct map *rules = number ? check_oom(map_create()) : plan->map;
    *app = (struct plan_app){0};
    reader->host_request = (struct host_request){0};
    char **words = options_read(command, args, rules);
    if (number == 0) {
        reader->defaults = *app;
        if (reader->foreign.folder_is_own)
            reader->defaults.folder = reader->foreign.common_folder;
    } else {
        if (map_extend_app(plan->map, rules, number, &error) < 0)
            exit_with_error(&error);
        map_destroy(rules);
        inherit_settings(app, &reader->defaults);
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
    complete_app(plan, app);
    reader->host_request.hosts = node_options_take_named(&plan->node_options);
    check_oom_status(buffer_append(&reader->apps, app, sizeof *app));
    check_oom_status(
        buffer_append(&reader->host_requests, &reader->host_request, sizeof reader->host_request));
    return words[count] ? words + count + 1 : NULL;
}

static char **translate_option(void *arg, char **words, struct error *error)
{
    struct plan_reader *reader = arg;
    return foreign_flags_translate(&reader->foreign, words, count_apps(reader),
                                   &reader->plan->arena, error);
}

/* From the second program on, the options that cover the whole job are errors. */
static void refuse_job_options(struct option_spec *options)
{
    static const char *const job_options[] = {
        "--label",  "--no-stdin",     "--unbuffered",   "--pty",        "--time",
        "--grace",  "--via",          "--launcher-arg", "--start",      "--ssh",
        "--fanout", "--node-timeout", "--record",       "--keep-going", "--wait-for-debugger",
        NULL};
    for (struct option_spec *option = options; option->name; option++) {
        if (text_is_one_of(option->name, job_options)) {
            option->take = refuse_after_colon;
            option->arg = (char *)option->name;
        }
    }
}

static void read_apps(struct plan_reader *reader, char **args)
{
    struct plan *plan = reader->plan;
    struct plan_app *app = &reader->app;
    const struct option_spec own[] = {
        {"--ranks", "-n", "N", "ranks of this program (default: one for each slot)",
         .take = node_options_parse_count, .arg = &app->size},
        {"--ranks-per-host", NULL, "N", "in place of each host's slots",
         .take = node_options_parse_count, .arg = &reader->host_request.distribution.per_host},
        {"--oversubscribe", NULL, NULL, "allow more ranks than slots, CPUs to bind to, or GPUs",
         .flag = &plan->may_oversubscribe},
        {"--placement", NULL, "HOW", "block (default), or cyclic: one to each host in turn",
         .take = parse_placement, .arg = &reader->host_request},
        {"--cpus-per-rank", "-c", "N", "bind each rank to N CPUs of its own",
         .take = node_options_parse_count, .arg = &app->cpus_per_rank},
        {"--bind", NULL, "UNIT[:N]", "bind to N of: thread, core, numa, socket; or near its gpu",
         .take = parse_binding, .arg = reader},
        {"--spread", NULL, "UNIT", "put a host's ranks on each numa or socket in turn",
         .take = parse_spread, .arg = &app->spread},
        {"--chdir", "-C", "FOLDER", "the working directory", .value = &app->folder},
        {"--label", "-l", NULL, "start each line of output with its rank", .flag = &plan->label},
        {"--output", "-o", "FILE", "write output there; %r is the rank, %h its host",
         .take = parse_pattern, .arg = &app->output},
        {"--error", NULL, "FILE", "the same for errors (default: with --output)",
         .take = parse_pattern, .arg = &app->error},
        {"--unbuffered", NULL, NULL, "write each line at once, also to a file or a pipe",
         .flag = &plan->unbuffered},
        {"--pty", NULL, NULL, "give rank 0 a terminal, for a shell or a debugger",
         .flag = &plan->pty},
        {"--no-stdin", NULL, NULL, "don't pass standard input to rank 0", .flag = &plan->no_stdin},
        {"--time", "-t", "TIME", "end the job after 90s, 15m, 2h ..., with status 124",
         .take = node_options_parse_seconds, .arg = &plan->time_limit_s},
        {"--grace", NULL, "TIME", "from asking ranks to end until killing them (default 3s)",
         .take = node_options_parse_seconds, .arg = &plan->grace_s},
        {"--keep-going", NULL, NULL, "let the other ranks run on when one fails",
         .flag = &plan->keep_going},
        {"--wait-for-debugger", NULL, NULL,
         "stop the ranks at their start until one is attached to",
         .flag = &plan->waits_for_debugger},
        {"--via", NULL, "HOW", "native, srun, openmpi, hydra, jsrun or auto (default)",
         .value = &plan->via},
        {"--launcher-arg", NULL, "WORD", "pass one more word to that launcher",
         .take = add_launcher_arg, .arg = &reader->launcher_args},
        RECORD_OPTION(&plan->record),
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
        .translate_option = translate_option,
        .arg = reader,
    };
    args = read_app(reader, &command, args);
    if (args)
        refuse_job_options(options);
    while (args)
        args = read_app(reader, &command, args);
}

static void read_plan(struct plan *plan, char **args)
{
    const char *via = getenv("RANKENV_VIA");
    *plan = (struct plan){.map = check_oom(map_create()),
                          .grace_s = DEFAULT_GRACE_S,
                          .via = via && *via ? via : "auto"};
    struct plan_reader reader = {.plan = plan};
    struct error error;
    read_apps(&reader, args);
    plan->app_count = count_apps(&reader);
    plan->apps = check_oom(buffer_take(&reader.apps));
    add_launcher_arg(&reader.launcher_args, NULL, &error);
    plan->launcher_args = check_oom(buffer_take(&reader.launcher_args));
    if (plan->pty && (plan->label || plan->apps[0].error))
        _exit(log_error(
            "--pty passes rank 0's terminal on as it is; drop --label, --output and --error"));
    if (assign_hosts(plan, (void *)reader.host_requests.data, &error) < 0)
        exit_with_error(&error);
    buffer_release(&reader.host_requests);
    foreign_flags_release(&reader.foreign);
}

static void release_plan(struct plan *plan)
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

int verb_launch(char **args)
{
    struct plan plan;
    read_plan(&plan, args);
    int status = via_launch(&plan);
    release_plan(&plan);
    return status;
}
