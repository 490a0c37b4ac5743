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
    return *shim.helper && is_our_release() && request->task_prolog &&
           strcmp(shim_basename(request->task_prolog), SRUN_PROLOG) == 0 &&
           !getenv(SRUN_OWN_PROLOG_VARIABLE) && is_plain_program(request);
}

EXPORTED int slurm_step_launch(slurm_step_ctx_t *step, const slurm_step_launch_params_t *request,
                               const slurm_step_launch_callbacks_t *callbacks)
{
    __typeof__(slurm_step_launch) *launch = dlsym(RTLD_NEXT, "slurm_step_launch");
    if (!launch) {
        errno = ENOSYS;
        return SLURM_ERROR;
    }
    char **argv = may_swap(request) ? calloc(request->argc + 3, sizeof *argv) : NULL;
    if (!argv)
        return launch(step, request, callbacks);
    argv[0] = shim.helper;
    argv[1] = SRUN_TASK_FLAG;
    memcpy(argv + 2, request->argv, request->argc * sizeof *argv);
    slurm_step_launch_params_t swapped = *request;
    swapped.argv = argv;
    swapped.argc += 2;
    swapped.task_prolog = NULL;
    int result = launch(step, &swapped, callbacks);
    free(argv);
    return result;
}
