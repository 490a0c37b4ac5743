/* Swaps our task prolog for rankenv-exec in front of the program, in the request that srun makes of
 * libslurm. By then srun has read its command line and named the step, so neither changes. A prolog
 * costs each task a fork and a sleep, sets variables in quadratic time, and can't carry a newline.
 *
 * Wherever this doesn't act, the prolog stays, so no task goes without a hook. */
#include "client/launchers/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/launchers/slurm/variables.h"

#define BLANKS " \t\r\v\f"

enum {
    PREFIX_WORDS = 3,              /* rankenv-exec --task -- */
    MULTI_PROG_MAX_WORDS = 127,    /* on one line; Slurm drops the rest */
    SLURM_MINOR_VERSION_BITS = 16, /* below the ABI's number in slurm_api_version */
};

/* The request's layout changes with each release of Slurm, so we know only that of our build. */
static bool is_known_release(void)
{
    __typeof__(slurm_api_version) *version = dlsym(RTLD_NEXT, "slurm_api_version");
    return version && version() >> SLURM_MINOR_VERSION_BITS == SLURM_ABI;
}

static bool can_replace_prolog(const slurm_step_launch_params_t *request)
{
    if (!getenv(SRUN_TICKET_VARIABLE) || !is_known_release())
        return false;
    if (!request->env || !request->task_prolog || request->argc == 0)
        return false;
    /* Our prolog must stay to run the user's. */
    if (getenv(SRUN_OWN_PROLOG_VARIABLE))
        return false;
    /* Slurm hands the program to a debugger. */
    return !request->parallel_debug;
}

/* This and prefix_each_program return what is to be freed afterwards, or NULL if they have changed
 * nothing.
 *
 * Slurm copies each variable many times over, so ours travel as words before the program. Those
 * that only served to get here are dropped; the hook sets them again. */
static void *prefix_program(slurm_step_launch_params_t *request)
{
    size_t variables = shim_count_words(request->env);
    size_t max_words = variables + request->argc + PREFIX_WORDS + 1;
    /* Slurm itself completes the name of a folder that --bcast has copied the program to. */
    if (!*shim_basename(request->argv[0]))
        return NULL;
    char **argv = calloc(max_words + variables + 1, sizeof *argv);
    if (!argv)
        return NULL;
    char **env = argv + max_words;
    size_t count = 0;
    size_t kept = 0;
    /* Pyxis gives this environment to Enroot, where the shim needs the ticket. */
    bool keeps_ticket = getenv(SRUN_CONTAINER_VARIABLE) != NULL;
    argv[count++] = shim.helper;
    argv[count++] = SRUN_TASK_FLAG;
    for (char **entry = request->env; *entry; entry++) {
        if (shim_sets(*entry, SRUN_TICKET_VARIABLE) || shim_sets(*entry, SRUN_APPS_VARIABLE))
            argv[count++] = *entry;
        else if (!shim_sets(*entry, SRUN_PROLOG_VARIABLE) &&
                 (keeps_ticket || !shim_sets(*entry, "RANKENV_TICKET")))
            env[kept++] = *entry;
    }
    argv[count++] = "--";
    memcpy(argv + count, request->argv, request->argc * sizeof *argv);
    request->argc += (uint32_t)count;
    request->argv = argv;
    request->env = env;
    return argv;
}

/* A line is RANKS PROGRAM..., or a comment. Returns false if Slurm might cut it short. */
static bool prefix_line(const char *line, size_t length, size_t more_words, FILE *out)
{
    size_t indent = strspn(line, BLANKS);
    size_t head = line[indent] == '#' ? length : indent + strcspn(line + indent, BLANKS "\n");
    fwrite(line, 1, head, out);
    if (head + strspn(line + head, BLANKS) < length)
        fprintf(out, " %s " SRUN_TASK_FLAG " --", shim.helper);
    fprintf(out, "%.*s\n", (int)(length - head), line + head);
    for (size_t at = head; at < length; at++)
        if (strchr(BLANKS, line[at]) && !strchr(BLANKS, line[at + 1]))
            more_words++;
    return more_words + PREFIX_WORDS < MULTI_PROG_MAX_WORDS;
}

/* With --multi-prog the second word is the text of the file, and later ones go on every line. */
static void *prefix_each_program(slurm_step_launch_params_t *request)
{
    char *block = NULL;
    size_t size = 0;
    size_t list_size = (request->argc + 1) * sizeof(char *);
    bool can_prefix = true;
    /* A backslash may join lines, and Slurm expands %t and %o. */
    if (request->argc < 2 || strchr(request->argv[1], '\\') || strchr(shim.helper, '%'))
        return NULL;
    /* One block holds the new argv, and after it the new text. */
    FILE *out = open_memstream(&block, &size);
    if (!out)
        return NULL;
    fwrite(request->argv, sizeof(char *), request->argc, out);
    fwrite(&(char *){NULL}, sizeof(char *), 1, out);
    for (const char *line = request->argv[1]; *line;) {
        size_t length = strcspn(line, "\n");
        can_prefix &= prefix_line(line, length, request->argc - 2, out);
        line += length;
        if (*line == '\n')
            line++;
    }
    can_prefix &= !ferror(out);
    if (fclose(out) != 0 || !can_prefix) {
        free(block);
        return NULL;
    }
    request->argv = (void *)block;
    request->argv[1] = block + list_size;
    return block;
}

EXPORTED int slurm_step_launch(slurm_step_ctx_t *step, const slurm_step_launch_params_t *request,
                               const slurm_step_launch_callbacks_t *callbacks)
{
    __typeof__(slurm_step_launch) *launch = dlsym(RTLD_NEXT, "slurm_step_launch");
    if (!launch) {
        errno = ENOSYS;
        return SLURM_ERROR;
    }
    if (!can_replace_prolog(request))
        return launch(step, request, callbacks);
    slurm_step_launch_params_t swapped = *request;
    void *allocated =
        request->multi_prog ? prefix_each_program(&swapped) : prefix_program(&swapped);
    /* A prolog that isn't ours has come by a flag that the wrapper took for part of the program. It
     * stays, and Slurm runs it before our prefix. */
    if (allocated && strcmp(shim_basename(request->task_prolog), SRUN_PROLOG) == 0)
        swapped.task_prolog = NULL;
    int result = launch(step, &swapped, callbacks);
    /* libslurm may free this name and put another there, const or not. */
    ((slurm_step_launch_params_t *)request)->mpi_plugin_name = swapped.mpi_plugin_name;
    free(allocated);
    return result;
}
