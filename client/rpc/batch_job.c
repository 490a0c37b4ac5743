/* One table lists the variables of every scheduler, and the ids are hashes of those that are set.
 */
#include "client/rpc/batch_job.h"

#include <string.h>
#include <unistd.h>

#include "proto/util/table.h"
#include "proto/util/text.h"

/* Slurm numbers its batch, extern and interactive steps from here. They last as long as the job. */
#define SLURM_FIRST_SPECIAL_STEP 0xfffffff0

/* Every one that is set counts, since schedulers nest. The outer ones come first. */
static const struct job_variable {
    const char *name;
    const char *needs; /* unless this is set too, `name` is another program's or left over */
    bool names_step;
} variables[] = {
    {"PBS_JOBID", NULL, false},
    {"LSB_JOBID", NULL, false},
    {"LSB_JOBINDEX", "LSB_JOBID", false},
    {"COBALT_JOBID", NULL, false},
    {"JOB_ID", "SGE_ROOT", false},
    {"SGE_TASK_ID", "SGE_ROOT", false},
    {"SLURM_JOB_ID", NULL, false},
    {"SLURM_STEP_ID", "SLURM_JOB_ID", true},
    /* A Flux batch script has no FLUX_JOB_ID, and an id is unique only in its instance. */
    {"FLUX_URI", NULL, false},
    {"FLUX_JOB_ID", NULL, true},
};

/* Returns NULL if the variable is unset, or names no job or step of this process. */
static const char *value_of(const struct job_variable *variable, const struct env *env)
{
    const char *value = env_get(env, variable->name);
    if (!value || !*value)
        return NULL;
    if (variable->needs && !env_get(env, variable->needs))
        return NULL;
    if (variable->names_step && text_number(value, UINT32_MAX) >= SLURM_FIRST_SPECIAL_STEP)
        return NULL;
    return value;
}

struct batch_job batch_job_identify(const struct env *env)
{
    struct batch_job id = {0};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = value_of(&variables[i], env);
        if (!value)
            continue;
        id.step = table_hash_more(table_hash_more(id.step, variables[i].name), value);
        /* FLUX_JOB_ID with no FLUX_URI is a step of no known job, so it counts as the job too. */
        if (!variables[i].names_step || !id.in_job)
            id.job = id.step;
        id.in_job = true;
    }
    return id;
}

static bool is_in_same_step(pid_t pid, const struct env *env)
{
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = value_of(&variables[i], env);
        if (value && !process_has_variable(pid, variables[i].name, value))
            return false;
    }
    return true;
}

/* These start a job's script or task, and end with the job. Their own variables don't name it. */
static bool is_jobs_parent(const struct process *process)
{
    return text_after(process->name, "flux-broker") || strcmp(process->name, "flux-shell") == 0;
}

bool batch_job_leader(const struct env *env, struct process *leader)
{
    if (!batch_job_identify(env).in_job)
        return false;
    bool found = false;
    pid_t pid = getppid();
    while (pid > 0) {
        struct process ancestor;
        if (!process_read(pid, &ancestor))
            break;
        if (!is_in_same_step(pid, env)) {
            if (found || !is_jobs_parent(&ancestor))
                break;
            *leader = ancestor;
            return true;
        }
        *leader = ancestor;
        found = true;
        pid = ancestor.parent;
    }
    return found;
}
