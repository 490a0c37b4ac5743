/* A step may not ask for more GPUs for each task than its job did, but it may ask by the node. */
#include "client/launchers/slurm/gpu_request.h"

#include <stdlib.h>
#include <string.h>

#include "client/inject/map_stack.h"
#include "proto/util/text.h"

unsigned long gpu_request_count(const char *request)
{
    if (!request)
        return 0;
    const char *end = request + strcspn(request, ",");
    while (end > request && strchr(TEXT_DIGITS, end[-1]))
        end--;
    return strtoul(end, NULL, 10);
}

unsigned long gpu_request_per_task(const struct env *env)
{
    const char *resources = env_get(env, "SLURM_TRES_PER_TASK");
    const char *among_others = resources ? strstr(resources, "gpu") : NULL;
    return gpu_request_count(among_others ? among_others : env_get(env, "SLURM_GPUS_PER_TASK"));
}

int gpu_request_for_daemons(struct env *env, const char *ticket, struct error *error)
{
    static const char *const by_task[] = {"SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK",
                                          "SLURM_GPU_BIND", "SLURM_TRES_BIND"};
    const char *tasks = env_get(env, "SLURM_TASKS_PER_NODE");
    unsigned long per_task = gpu_request_per_task(env);
    /* A launcher that is itself one of several tasks keeps to that task's GPUs. */
    if (!tasks || !per_task || text_number(env_get(env, "SLURM_STEP_NUM_TASKS"), INT32_MAX) > 1)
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
    struct buffer request = {0};
    buffer_format(&request, "gpu:%lu", per_task * strtoul(tasks, NULL, 10));
    for (size_t i = 0; i < COUNT_OF(by_task); i++)
        env_unset(env, by_task[i]);
    env_set_buffer(env, "SLURM_GRES", &request);
    return 0;
}
