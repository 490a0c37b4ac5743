/* IBM's jsrun. It has no hook. The shim sees a rank that inherits LD_AUDIT and isn't static; any
 * other must start with rankenv exec. */
#include <stdio.h>

#include "client/launchers/launcher.h"

extern const struct launcher launcher_jsrun;

static int jsrun_identify(const struct env *env, struct injection *injection, struct error *error)
{
    if (launcher_begin_facts(env, "jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", injection,
                             error) < 0)
        return -1;
    injection->facts.local_rank = launcher_fact(env, "JSM_NAMESPACE_LOCAL_RANK");
    injection->facts.local_size = launcher_fact(env, "JSM_NAMESPACE_LOCAL_SIZE");
    launcher_read_app_sizes(env, &injection->facts);
    /* Namespaces count from 1 in each job. */
    const char *job = env_get(env, "LSB_JOBID");
    const char *namespace = env_get(env, "PMIX_NAMESPACE");
    if (!namespace)
        return error_set(error, "jsrun gave no PMIX_NAMESPACE");
    snprintf(injection->launch, sizeof injection->launch, "%.20s%s%.200s", job ? job : "",
             job ? "." : "", namespace);
    return 0;
}

static enum exec_kind jsrun_classify_exec(const struct exec_call *call, const struct env *env,
                                          const struct hook *hook, struct error *error)
{
    return launcher_classify_by_variables(&launcher_jsrun, env);
}

const struct launcher launcher_jsrun = {
    .name = "jsrun",
    .parents = (const char *const[]){"jsmd", NULL},
    .by_variables = true,
    .exec = {.variables = (const char *const[]){"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", NULL},
             .classify = jsrun_classify_exec},
    .identify = jsrun_identify,
};
