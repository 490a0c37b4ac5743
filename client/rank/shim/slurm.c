/* Swaps our task prolog for rankenv-exec in front of the program, in the request that srun makes of
 * libslurm. By then srun has read its command line and named the step, so neither changes. A prolog
 * costs each task a fork and a sleep, sets variables in quadratic time, and can't carry a newline.
 *
 * Wherever this doesn't act, the prolog stays, so no task goes without a hook. */
#include "client/rank/shim/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <slurm/slurm.h>
#include <stdlib.h>
#include <string.h>

#include "client/launchers/srun_variables.h"

/* The request's layout changes with each release of Slurm. */
static bool is_our_release(void)
{
    __typeof__(slurm_api_version) *version = dlsym(RTLD_NEXT, "slurm_api_version");
    return version && version() >> 16 == SLURM_ABI;
}

/* Slurm itself interprets the program of the other kinds, or hands it to a debugger. */
static bool is_plain_program(const slurm_step_launch_params_t *request)
{
    return request->argc > 0 && !request->multi_prog && !request->container &&
           !request->parallel_debug && *shim_basename(request->argv[0]);
}

static bool may_swap(const slurm_step_launch_params_t *request)
{
    return *shim.helper && is_our_release() && request->env && request->task_prolog &&
           strcmp(shim_basename(request->task_prolog), SRUN_PROLOG) == 0 &&
           !getenv(SRUN_OWN_PROLOG_VARIABLE) && is_plain_program(request);
}

/* Slurm copies each variable many times over, so ours travel as words before the program. Those
 * that only led here are dropped; the hook sets them again. */
static void swap(slurm_step_launch_params_t *request, char **argv, char **env)
{
    size_t count = 0;
    size_t kept = 0;
    argv[count++] = shim.helper;
    argv[count++] = SRUN_TASK_FLAG;
    for (char **entry = request->env; *entry; entry++) {
        if (shim_sets(*entry, SRUN_TICKET_VARIABLE) || shim_sets(*entry, SRUN_NESTED_VARIABLE) ||
            shim_sets(*entry, SRUN_APPS_VARIABLE))
            argv[count++] = *entry;
        else if (!shim_sets(*entry, SRUN_PROLOG_VARIABLE) && !shim_sets(*entry, "RANKENV_TICKET"))
            env[kept++] = *entry;
    }
    argv[count++] = "--";
    memcpy(argv + count, request->argv, request->argc * sizeof *argv);
    request->argc += (uint32_t)count;
    request->argv = argv;
    request->env = env;
    request->task_prolog = NULL;
}

EXPORTED int slurm_step_launch(slurm_step_ctx_t *step, const slurm_step_launch_params_t *request,
                               const slurm_step_launch_callbacks_t *callbacks)
{
    __typeof__(slurm_step_launch) *launch = dlsym(RTLD_NEXT, "slurm_step_launch");
    if (!launch) {
        errno = ENOSYS;
        return SLURM_ERROR;
    }
    if (!may_swap(request))
        return launch(step, request, callbacks);
    size_t variables = shim_count_words(request->env);
    size_t most_words = variables + request->argc + 4;
    char **lists = calloc(most_words + variables + 1, sizeof *lists);
    if (!lists)
        return SLURM_ERROR;
    slurm_step_launch_params_t swapped = *request;
    swap(&swapped, lists, lists + most_words);
    int result = launch(step, &swapped, callbacks);
    /* libslurm may free this name and put another there, const or not. */
    ((slurm_step_launch_params_t *)request)->mpi_plugin_name = swapped.mpi_plugin_name;
    free(lists);
    return result;
}
