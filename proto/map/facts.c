/* The names of the facts' variables. Every variable of a rank's environment is looked up here,
 * so a name without our prefix is turned away first. */
#include "proto/map/facts.h"

#include <string.h>

#include "proto/util/text.h"

static const char *const variable_names[FACT_ROLE_SIZE] = {
    [FACT_RANK] = "RANKENV_RANK",
    [FACT_SIZE] = "RANKENV_SIZE",
    [FACT_LOCAL_RANK] = "RANKENV_LOCAL_RANK",
    [FACT_LOCAL_SIZE] = "RANKENV_LOCAL_SIZE",
    [FACT_HOST] = "RANKENV_HOST",
    [FACT_APP] = "RANKENV_APP",
    [FACT_LAUNCHER] = "RANKENV_LAUNCHER",
    [FACT_ROLE] = "RANKENV_ROLE",
    [FACT_ROOT_HOST] = "RANKENV_ROOT_HOST",
    [FACT_ROOT_ADDR] = "RANKENV_ROOT_ADDR",
    [FACT_PORT] = "RANKENV_PORT",
    [FACT_ROOT_ENDPOINT] = "RANKENV_ROOT_ENDPOINT",
    [FACT_INTERFACE] = "RANKENV_INTERFACE",
    [FACT_NODE_RANK] = "RANKENV_NODE_RANK",
    [FACT_NODES] = "RANKENV_NODES",
    [FACT_CROSS_RANK] = "RANKENV_CROSS_RANK",
    [FACT_CROSS_SIZE] = "RANKENV_CROSS_SIZE",
    [FACT_JOB] = "RANKENV_JOB",
    [FACT_GPUS] = "RANKENV_GPUS",
    [FACT_VISIBLE_GPUS] = "RANKENV_VISIBLE_GPUS",
    [FACT_GPU_VENDOR] = "RANKENV_GPU_VENDOR",
    [FACT_NIC] = "RANKENV_NIC",
    [FACT_HCA] = "RANKENV_HCA",
    [FACT_CPUS] = "RANKENV_CPUS",
    [FACT_NUMA] = "RANKENV_NUMA",
    [FACT_ROLE_RANK] = "RANKENV_ROLE_RANK",
};

const char *fact_name(enum fact fact)
{
    return variable_names[fact];
}

enum fact fact_from_name(const char *name)
{
    if (*name != *OWN_PREFIX || !text_after(name, OWN_PREFIX))
        return FACT_NONE;
    for (enum fact fact = 0; fact < FACT_ROLE_SIZE; fact++)
        if (strcmp(name, variable_names[fact]) == 0)
            return fact;
    return text_after(name, FACT_ROLE_SIZE_PREFIX) ? FACT_ROLE_SIZE : FACT_NONE;
}

bool fact_is_of_roles(enum fact fact)
{
    return fact == FACT_ROLE || fact == FACT_ROLE_RANK || fact == FACT_ROLE_SIZE;
}

bool fact_is_of_hardware(enum fact fact)
{
    return fact >= FACT_FIRST_HARDWARE && fact < FACT_FIRST_HARDWARE + HARDWARE_FACT_COUNT;
}

bool fact_launcher_runs_one_command(const char *launcher)
{
    return text_is_one_of(launcher, (const char *[]){"ssh", "qrsh", NULL});
}

const char *fact_job_of(const struct env *env)
{
    /* Flux and Slurm come first, since they can run inside another scheduler's job. */
    static const char *const names[] = {"FLUX_JOB_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                        "COBALT_JOBID"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *id = env_get(env, names[i]);
        if (id && *id)
            return id;
    }
    /* Many programs besides Grid Engine set this name. */
    return env_get(env, "SGE_ROOT") ? env_get(env, "JOB_ID") : NULL;
}
