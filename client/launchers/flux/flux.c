/* Flux. The hook is a plugin for its job shell, client/launchers/flux/rankenv.lua. */
#include <inttypes.h>
#include <stdio.h>

#include "client/launchers/hooks.h"
#include "proto/base/table.h"

#define PLUGINS_VARIABLE "FLUX_SHELL_RC_PATH"

static void disarm(struct env *env)
{
    hooks_remove_entries(env, PLUGINS_VARIABLE, ":");
}

/* Last, so that the map applies after what other plugins set. */
static void add_plugin(struct env *env, const struct hook *hook)
{
    struct buffer path = {0};
    disarm(env);
    const char *own = env_get(env, PLUGINS_VARIABLE);
    buffer_format(&path, "%s%s%s/" HOOKS_FLUX_PLUGINS, own ? own : "", own ? ":" : "",
                  hook->helpers);
    env_set_buffer(env, PLUGINS_VARIABLE, &path);
}

/* Where there is no Flux, ranks are spared the variable. */
static void arm(struct env *env, const struct hook *hook)
{
    if (env_get(env, "FLUX_URI"))
        add_plugin(env, hook);
}

static int wrap(struct command *command, struct env *env, const struct hook *hook,
                struct error *error)
{
    hooks_arm(env, hook, HOOKS_VARIABLES);
    add_plugin(env, hook);
    return 0;
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    if (launcher_begin_facts(env, "flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", take, error) < 0)
        return -1;
    take->facts.local_rank = launcher_fact(env, "FLUX_TASK_LOCAL_ID");
    launcher_only_app(take);
    const char *job = env_get(env, "FLUX_JOB_ID");
    const char *path = env_get(env, "FLUX_JOB_ID_PATH");
    if (!job)
        return error_set(error, "Flux gave no FLUX_JOB_ID");
    /* An id is unique only in its instance, and begins with a letter that is not ASCII. */
    while (*job & 0x80)
        job++;
    snprintf(take->launch, sizeof take->launch, "%.100s-%08" PRIx32, job,
             (uint32_t)table_hash(path ? path : ""));
    return 0;
}

const struct launcher launcher_flux = {
    .name = "flux",
    .programs = (const char *const[]){"flux", NULL},
    .parents = (const char *const[]){"flux-shell", NULL},
    .mentions = (const char *const[]){"flux run", "flux submit", NULL},
    .arm = arm,
    .disarm = disarm,
    .wrap = wrap,
    .identify = identify,
};
