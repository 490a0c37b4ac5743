/* srun reads the job's request from variables, so those are what is changed. */
#include "client/launchers/slurm/daemon_gpus.h"

#include <stdlib.h>
#include <string.h>

#include "client/inject/map_stack.h"
#include "proto/util/text.h"

/* `request` is as "2", "a100:2" or "cpu=4,gres/gpu=2". Multiplies the number that ends the item at
 * `item`. */
static void multiply_request(struct env *env, const char *name, const char *item,
                             unsigned long factor)
{
    struct buffer wider = {0};
    const char *request = env_get(env, name);
    const char *end = item + strcspn(item, ",");
    const char *digits = end;
    while (digits > item && strchr(TEXT_DIGITS, digits[-1]))
        digits--;
    buffer_format(&wider, "%.*s%lu%s", (int)(digits - request), request,
                  strtoul(digits, NULL, 10) * factor, end);
    env_set_buffer(env, name, &wider);
}

int daemon_gpus_request(struct env *env, const char *ticket, struct error *error)
{
    const char *per_task = env_get(env, "SLURM_GPUS_PER_TASK");
    const char *resources = env_get(env, "SLURM_TRES_PER_TASK");
    const char *among_others = resources ? strstr(resources, "gpu") : NULL;
    const char *tasks = env_get(env, "SLURM_TASKS_PER_NODE");
    if (!tasks || (!per_task && !among_others))
        return 0;

    struct map_stack stack = {0};
    int result = map_stack_fetch(&stack, ticket, env, error);
    bool shares_gpus = result == 0 && map_stack_needs(&stack) & MAP_NEEDS_GPUS;
    map_stack_release(&stack);
    if (!shares_gpus)
        return result;
    /* Slurm writes equal counts as 2(x8). */
    if (strchr(tasks, ',')) {
        error_set(error, "this job has GPUs for each task, and more tasks on some nodes than on "
                         "others, so MPI's daemons can't be given all of them");
        return error_set_hint(error, "use srun or rankenv launch, or ask for --ntasks-per-node");
    }
    unsigned long count = strtoul(tasks, NULL, 10);
    if (per_task)
        multiply_request(env, "SLURM_GPUS_PER_TASK", per_task, count);
    if (among_others)
        multiply_request(env, "SLURM_TRES_PER_TASK", among_others, count);
    env_unset(env, "SLURM_GPU_BIND");
    env_unset(env, "SLURM_TRES_BIND");
    return 0;
}
