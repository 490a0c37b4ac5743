#include "client/common/job.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/base/text.h"

static const struct scheduler {
    const char *id;
    const char *proof; /* where the first name is too common to go by */
} schedulers[] = {
    {"SLURM_JOB_ID", NULL}, {"PBS_JOBID", NULL},    {"LSB_JOBID", NULL},
    {"COBALT_JOBID", NULL}, {"JOB_ID", "SGE_ROOT"},
};

static const char *id_variable(const struct env *env)
{
    for (size_t i = 0; i < COUNT_OF(schedulers); i++)
        if (env_get(env, schedulers[i].id) &&
            (!schedulers[i].proof || env_get(env, schedulers[i].proof)))
            return schedulers[i].id;
    return NULL;
}

uint32_t job_scope(const struct env *env)
{
    const char *name = id_variable(env);
    return name ? (uint32_t)strtoull(env_get(env, name), NULL, 10) : 0;
}

bool job_leader(const struct env *env, struct process *leader)
{
    const char *name = id_variable(env);
    bool found = false;
    struct process ancestor = {.parent = getppid()};
    while (name && ancestor.parent > 0 && process_read(ancestor.parent, &ancestor) &&
           process_has_variable(ancestor.pid, name, env_get(env, name))) {
        *leader = ancestor;
        found = true;
    }
    return found;
}
