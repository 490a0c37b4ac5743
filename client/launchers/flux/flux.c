#include "client/launchers/flux/flux.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/start.h"
#include "client/rpc/maps.h"
#include "proto/map/rule.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

/* Flux. The hook is a plugin for its job shell, rankenv.lua. One for its commands, rankenv_env.py,
 * keeps that in a job whatever --env says. */

#define SHELL_PLUGINS_VARIABLE "FLUX_SHELL_RC_PATH"

/* The second takes the place of the first, where it is set. */
static const char *const cli_plugins[] = {"FLUX_CLI_PLUGINPATH", "FLUX_CLI_PLUGINPATH_OVERRIDE"};

static void disarm(struct env *env)
{
    hooks_remove_entries(env, SHELL_PLUGINS_VARIABLE, ":");
    for (size_t i = 0; i < COUNT_OF(cli_plugins); i++)
        hooks_remove_entries(env, cli_plugins[i], ":");
}

/* Last, so that the map applies after what other plugins set. */
static void add_plugins(struct env *env, const char *name, const struct hook *hook)
{
    struct buffer path = {0};
    const char *own = env_get(env, name);
    buffer_format(&path, "%s%s%s/" HOOKS_FLUX_PLUGINS, own ? own : "", own ? ":" : "",
                  hook->helpers);
    env_set_buffer(env, name, &path);
}

/* For those who submit by Flux's library. Where there is no Flux, ranks are spared the variable. */
static void arm(struct env *env, const struct hook *hook)
{
    if (env_get(env, "FLUX_URI"))
        add_plugins(env, SHELL_PLUGINS_VARIABLE, hook);
}

/* The subcommand, if it returns before its job has ended; else NULL. flux's own options take no
 * value. Those of the subcommand aren't known, so any word may be one. */
static const char *find_queueing(char *const *words)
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
    for (char *const *word = words + 1; *word; word++)
        if ((can_wait && text_is_one_of(*word, (const char *[]){"--wait", "--watch", NULL})) ||
            (word == words + 1 && command_is_option(*word, "h help")))
            return NULL;
    return *words;
}

/* An instance's first program gets this environment, and has no shim to hide. */
static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    char name[32];
    const char *queueing = find_queueing(command->words + 1);
    if (queueing) {
        snprintf(name, sizeof name, "flux %s", queueing);
        return launcher_refuse_queueing(name, error);
    }
    hooks_arm(env, hook, HOOKS_VISIBLE);
    disarm(env);
    add_plugins(env, SHELL_PLUGINS_VARIABLE, hook);
    add_plugins(env, cli_plugins[env_get(env, cli_plugins[1]) != NULL], hook);
    return 0;
}

static int identify(const struct env *env, struct injection *injection, struct error *error)
{
    if (launcher_begin_facts(env, "flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", injection, error) < 0)
        return -1;
    injection->facts.local_rank = launcher_fact(env, "FLUX_TASK_LOCAL_ID");
    launcher_only_app(injection);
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
    .arm = arm,
    .disarm = disarm,
    .rewrite_argv = rewrite_argv,
    .identify = identify,
};

enum {
    MAX_BYTES = 32 * 1024 * 1024
};

struct task {
    struct buffer fields;
    size_t read;
    int32_t node_rank;
    int32_t nodes;
    int32_t local_size;
    struct argv command;
    struct env *env;
};

static char *next_field(struct task *task)
{
    if (task->read >= task->fields.size)
        return NULL;
    char *field = task->fields.data + task->read;
    task->read += strlen(field) + 1;
    return field;
}

static int32_t next_number(struct task *task)
{
    return (int32_t)text_number(next_field(task), FACTS_MAX_RANKS);
}

static int read_task(const char *path, struct task *task, struct error *error)
{
    char *field;
    task->fields.cap = MAX_BYTES;
    if (io_read_file(path, &task->fields) < 0)
        return error_set(error, "can't read %s: %m", path);
    task->node_rank = next_number(task);
    task->nodes = next_number(task);
    task->local_size = next_number(task);
    for (int32_t words = next_number(task); words > 0 && (field = next_field(task)); words--)
        argv_add(&task->command, field);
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

static int prepare(const struct task *task, struct injection *injection, struct buffer *out,
                   struct error *error)
{
    static struct env *env;
    const char *ticket = env_get(task->env, TICKET_VARIABLE);
    if (launcher_named("flux")->identify(task->env, injection, error) < 0)
        return -1;
    if (!ticket)
        return error_set(error, TICKET_VARIABLE " was lost on the way; let flux pass it on");
    /* The shell starts its tasks one by one, so they could never all meet to count themselves. */
    injection->facts.node_rank = task->node_rank;
    injection->facts.nodes = task->nodes;
    injection->facts.local_size = task->local_size;
    env = check_oom(env_copy(task->env));
    hooks_disarm(env);
    struct env *wanted = inject_apply(injection, ticket, NULL, env, error);
    if (!wanted || hooks_arm_rank(wanted, ticket, error) < 0)
        return -1;
    if (exec_check_size(task->command.words, check_oom(env_array(wanted)), error) < 0)
        return -1;
    start_list_changes(task->env, wanted, out);
    return out->failed ? error_no_memory(error) : inject_confirm(injection, error);
}

int flux_task_main(const char *path)
{
    static struct task task;
    static struct injection injection;
    struct error error;
    struct buffer out = {0};
    bool ready =
        read_task(path, &task, &error) == 0 && prepare(&task, &injection, &out, &error) == 0;
    if (ready) {
        buffer_format(&out, "=%c", 0);
    } else {
        inject_refuse(&injection, &error);
        start_explain(&injection, &error, &error);
        buffer_release(&out);
        buffer_format(&out, "=%s%c", error.text, 0);
    }
    if (io_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        ready = false;
    buffer_release(&out);
    return ready ? 0 : EXIT_OWN_FAILURE;
}

/* A word that only looks like a reference does no harm. */
static void print_names(const struct map_rule *rule)
{
    puts(rule->name);
    for (const char *at = rule->value; map_rule_expands(rule) && (at = strchr(at, '$'));) {
        at += 1 + (at[1] == '{');
        printf("%.*s\n", (int)strspn(at, TEXT_NAME_BYTES), at);
    }
}

int flux_names_main(const char *path)
{
    static struct task task;
    static struct map_stack stack;
    struct error error;
    if (read_task(path, &task, &error) < 0 ||
        map_stack_fetch(&stack, env_get(task.env, TICKET_VARIABLE), task.env, &error) < 0)
        return EXIT_OWN_FAILURE;
    for (size_t i = 0; i < stack.count; i++)
        for (size_t j = 0; j < map_rule_count(stack.maps[i].map); j++)
            print_names(map_rule_at(stack.maps[i].map, j));
    return 0;
}
