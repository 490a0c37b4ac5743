/* Flux. The hook is a plugin for its job shell, rankenv.lua. One for its commands, rankenv_env.py,
 * keeps that in a job whatever --env says. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/launchers/hooks.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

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
