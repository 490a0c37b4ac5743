/* Flux. The hook is a plugin for its job shell, rankenv.lua, which calls the second half of this
 * file. A plugin for its commands, rankenv_env.py, keeps the hook in a job whatever --env says. */
#include "client/launchers/flux/flux.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/start.h"
#include "client/rpc/maps.h"
#include "proto/map/map.h"
#include "proto/map/template.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

#define SHELL_PLUGINS_VARIABLE "FLUX_SHELL_RC_PATH"
#define CLI_PLUGINS_VARIABLE "FLUX_CLI_PLUGINPATH"
/* Where this one is set, Flux reads it in place of the one above. */
#define CLI_OVERRIDE_VARIABLE "FLUX_CLI_PLUGINPATH_OVERRIDE"

enum {
    MAX_TASK_FILE_BYTES = 32 * 1024 * 1024
};

static void flux_disarm(struct env *env)
{
    hooks_remove_entries(env, SHELL_PLUGINS_VARIABLE);
    hooks_remove_entries(env, CLI_PLUGINS_VARIABLE);
    hooks_remove_entries(env, CLI_OVERRIDE_VARIABLE);
}

/* Ours go last, so that the map applies after what other plugins set. */
static void add_plugins(struct env *env, const char *name, const struct hook *hook)
{
    struct buffer path = {0};
    const char *own = env_get(env, name);
    buffer_format(&path, "%s%s%s/" HOOKS_FLUX_PLUGINS, own ? own : "", own ? ":" : "",
                  hook->helpers);
    env_set_buffer(env, name, &path);
}

/* For programs that submit through Flux's library. Outside Flux, the variable is left out. */
static void flux_arm(struct env *env, const struct hook *hook)
{
    if (env_get(env, "FLUX_URI"))
        add_plugins(env, SHELL_PLUGINS_VARIABLE, hook);
}

/* The subcommand, if it returns before its job has ended; else NULL. flux's own options take no
 * value. Those of the subcommand aren't known, so any word may be one. */
static const char *find_queueing_subcommand(char *const *words)
{
    static const char *const submitters[] = {"submit", "bulksubmit", "batch", NULL};
    while (*words && (**words == '-' || strcmp(*words, "mini") == 0))
        words++;
    if (*words && strcmp(*words, "alloc") == 0 &&
        text_is_one_of("--bg", (const char *const *)words))
        return "alloc --bg";
    if (!*words || !text_is_one_of(*words, submitters))
        return NULL;
    bool can_wait = strcmp(*words, "batch") != 0;
    if (words[1] && command_is_option(words[1], "h help"))
        return NULL;
    for (char *const *word = words + 1; can_wait && *word; word++)
        if (strcmp(*word, "--wait") == 0 || strcmp(*word, "--watch") == 0)
            return NULL;
    return *words;
}

/* A new instance's first program is started elsewhere with a copy of this environment, so the shim
 * must be visible in it. */
static int flux_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                             struct error *error)
{
    char name[32];
    const char *queueing = find_queueing_subcommand(command->words + 1);
    if (queueing) {
        snprintf(name, sizeof name, "flux %s", queueing);
        return launcher_refuse_queueing(name, error);
    }
    hooks_arm(env, hook, HOOKS_VISIBLE);
    flux_disarm(env);
    add_plugins(env, SHELL_PLUGINS_VARIABLE, hook);
    bool overridden = env_get(env, CLI_OVERRIDE_VARIABLE) != NULL;
    add_plugins(env, overridden ? CLI_OVERRIDE_VARIABLE : CLI_PLUGINS_VARIABLE, hook);
    return 0;
}

static int flux_identify(const struct env *env, struct injection *injection, struct error *error)
{
    if (launcher_begin_facts(env, "flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", injection, error) < 0)
        return -1;
    injection->placement.is_scheduler = true;
    injection->facts.local_rank = launcher_fact(env, "FLUX_TASK_LOCAL_ID");
    launcher_set_single_app(injection);
    const char *job = env_get(env, "FLUX_JOB_ID");
    const char *path = env_get(env, "FLUX_JOB_ID_PATH");
    if (!job)
        return error_set(error, "Flux gave no FLUX_JOB_ID");
    /* An id is unique only in its instance, and begins with a letter that is not ASCII. */
    while (*job & 0x80)
        job++;
    snprintf(injection->launch, sizeof injection->launch, "%.100s-%08" PRIx32, job,
             (uint32_t)table_hash(path ? path : ""));
    return 0;
}

const struct launcher launcher_flux = {
    .name = "flux",
    .programs = (const char *const[]){"flux", NULL},
    .parents = (const char *const[]){"flux-shell", NULL},
    .arm = flux_arm,
    .disarm = flux_disarm,
    .rewrite_argv = flux_rewrite_argv,
    .identify = flux_identify,
};

struct flux_task {
    struct buffer fields;
    size_t offset; /* of the next field */
    int32_t node_rank;
    int32_t nodes;
    int32_t local_size;
    const char *cpu_affinity; /* the job shell's options of these names */
    const char *gpu_affinity;
    struct argv command;
    struct env *env;
};

static char *next_field(struct flux_task *task)
{
    if (task->offset >= task->fields.size)
        return NULL;
    char *field = task->fields.data + task->offset;
    task->offset += strlen(field) + 1;
    return field;
}

static int32_t next_number(struct flux_task *task)
{
    return (int32_t)text_number(next_field(task), FACTS_MAX_RANKS);
}

static int read_task(const char *path, struct flux_task *task, struct error *error)
{
    char *field;
    task->fields.cap = MAX_TASK_FILE_BYTES;
    if (io_read_file(path, &task->fields) < 0)
        return error_set(error, "can't read %s: %m", path);
    task->node_rank = next_number(task);
    task->nodes = next_number(task);
    task->local_size = next_number(task);
    task->cpu_affinity = next_field(task);
    task->gpu_affinity = next_field(task);
    for (int32_t words = next_number(task); words > 0; words--) {
        field = next_field(task);
        if (!field)
            break;
        argv_add(&task->command, field);
    }
    if (!task->command.count)
        return error_set(error, "Flux's job shell gave no command for the task");
    task->env = check_oom(env_create(NULL));
    while ((field = next_field(task))) {
        const char *name = strsep(&field, "=");
        if (*name)
            env_set(task->env, name, field);
    }
    return 0;
}

/* The shell gives a task its GPUs before our plugin runs, but binds it to its CPUs only later. */
static void describe_placement(const struct flux_task *task, struct launcher_placement *placement)
{
    placement->is_scheduler = placement->starts_in_turn = true;
    placement->gives_own_gpus =
        strcmp(task->gpu_affinity, "per-task") == 0 || text_after(task->gpu_affinity, "map:");
    placement->splits_cpus = strstr(task->cpu_affinity, "per-task");
    if (strstr(task->cpu_affinity, "map:"))
        placement->obstacle = "Flux binds it only after the map; use -o cpu-affinity=per-task";
}

static int list_task_changes(const char *path, struct injection *injection,
                             struct change_list *changes, struct error *error)
{
    static struct flux_task task;
    static struct env *env;
    if (read_task(path, &task, error) < 0)
        return -1;
    if (flux_identify(task.env, injection, error) < 0)
        return -1;
    struct start start = {.ticket = env_get(task.env, TICKET_VARIABLE),
                          .argv = task.command.words,
                          .starts_elsewhere = true};
    if (!start.ticket)
        return error_set(error, TICKET_VARIABLE " was lost on the way; let flux pass it on");
    /* The shell starts its tasks one by one, so they could never all meet to count themselves. */
    injection->facts.node_rank = task.node_rank;
    injection->facts.nodes = task.nodes;
    injection->facts.local_size = task.local_size;
    describe_placement(&task, &injection->placement);
    env = check_oom(env_copy(task.env));
    hooks_disarm(env);
    changes->given = task.env;
    return start_list_changes(&start, injection, env, changes, error);
}

int flux_task_main(const char *path)
{
    static struct injection injection;
    struct error error;
    struct change_list changes = {.write = start_write_changes};
    const char *reason = "";
    int status = 0;

    if (list_task_changes(path, &injection, &changes, &error) < 0) {
        /* The job shell needs a reason to end the job with, even if a watcher shows it too. */
        start_report_failure(&injection, &error);
        buffer_release(&changes.text);
        reason = error.text;
        status = EXIT_OWN_FAILURE;
    }
    buffer_format(&changes.text, "=%s%c", reason, '\0');
    if (io_write_all(STDOUT_FILENO, changes.text.data, changes.text.size) < 0)
        status = EXIT_OWN_FAILURE;
    buffer_release(&changes.text);
    return status;
}

static int print_name(void *arg, const char *name, struct error *error)
{
    puts(name);
    return 0;
}

static void print_rule_names(const struct map_rule *rule)
{
    struct error unused;
    puts(rule->name);
    if (map_rule_expands(rule))
        template_scan(rule->value, print_name, NULL, &unused);
}

int flux_names_main(const char *path)
{
    static struct flux_task task;
    static struct map_stack stack;
    struct error error;
    if (read_task(path, &task, &error) < 0)
        return EXIT_OWN_FAILURE;
    if (map_stack_fetch(&stack, env_get(task.env, TICKET_VARIABLE), task.env, &error) < 0)
        return EXIT_OWN_FAILURE;
    for (size_t i = 0; i < stack.count; i++)
        for (size_t j = 0; j < map_rule_count(stack.maps[i].map); j++)
            print_rule_names(map_rule_at(stack.maps[i].map, j));
    return 0;
}
