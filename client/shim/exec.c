/* Puts rankenv-exec in front of a launcher, by whatever path it is called; of a Hydra proxy that is
 * started on another node; and of a rank that such a proxy or torchrun starts. These functions may
 * be called after vfork, so they allocate nothing. */
#include "client/shim/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/shim/variables.h"

#define PROXY "hydra_pmi_proxy"

typedef int exec_fn(const char *file, char *const argv[], char *const envp[]);

static exec_fn *next_execve;
static exec_fn *next_execvpe;

static bool in_proxy(void)
{
    return strcmp(shim.program, PROXY) == 0;
}

/* Runs `file` with `words` put in before argv[at]. */
static int exec_with(exec_fn *exec, const char *file, const char *const *words, size_t at,
                     char *const *argv, char *const *envp)
{
    size_t added = shim_count_words((char *const *)words);
    size_t count = shim_count_words(argv);
    char *joined[added + count + 1];
    memcpy(joined, argv, at * sizeof(char *));
    memcpy(joined + at, words, added * sizeof(char *));
    memcpy(joined + at + added, argv + at, (count - at + 1) * sizeof(char *));
    return exec(file, joined, envp);
}

int shim_exec_wrapped(const char *path, char *const *argv, char *const *envp)
{
    return exec_with(next_execve, shim.helper, (const char *[]){shim.helper, "--wrap", path, NULL},
                     0, argv, envp);
}

/* Hydra quotes the proxy's path for the remote shell. */
static size_t find_proxy(char *const *argv)
{
    if (strncmp(program_invocation_short_name, "mpi", 3) != 0 && !in_proxy())
        return 0;
    for (size_t i = 1; argv[i]; i++)
        if (strcmp(shim_basename(argv[i]), PROXY) == 0 ||
            strcmp(shim_basename(argv[i]), PROXY "\"") == 0)
            return strcmp(argv[i - 1], shim.note) == 0 ? 0 : i;
    return 0;
}

/* A caller that tries each folder of PATH in turn must see the misses. */
static int exec_exactly(const char *path, char *const *argv, char *const *envp)
{
    if (shim_is_launcher(path) && access(path, X_OK) == 0)
        return shim_exec_wrapped(path, argv, envp);
    return next_execve(path, argv, envp);
}

static int exec_searching(const char *file, char *const *argv, char *const *envp)
{
    if (!shim_is_launcher(file))
        return next_execvpe(file, argv, envp);
    if (strchr(file, '/'))
        return exec_exactly(file, argv, envp);
    char path[PATH_MAX];
    for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
        int length = (int)strcspn(folder, ":");
        if (length && snprintf(path, sizeof path, "%.*s/%s", length, folder, file) < PATH_MAX &&
            access(path, X_OK) == 0)
            return shim_exec_wrapped(path, argv, envp);
        folder += length;
    }
    return next_execvpe(file, argv, envp);
}

static bool has_variable(char *const *envp, const char *name)
{
    for (; envp && *envp; envp++)
        if (shim_sets(*envp, name))
            return true;
    return false;
}

/* The launcher for which this exec starts a rank, or NULL. torchrun goes by many names, and is told
 * by the variables that it gives its workers and lacks itself. */
static const char *rank_of(char *const *envp)
{
    if (in_proxy() && (has_variable(envp, "PMI_RANK") || has_variable(envp, "PMI_ID")))
        return "hydra";
    if (!shim.in_worker && has_variable(envp, SHIM_WORKER_VARIABLE) &&
        has_variable(envp, "TORCHELASTIC_RUN_ID") && has_variable(envp, "RANK"))
        return "torchrun";
    return NULL;
}

void shim_find_exec(void)
{
    next_execve = (exec_fn *)dlsym(RTLD_NEXT, "execve");
    next_execvpe = (exec_fn *)dlsym(RTLD_NEXT, "execvpe");
}

static int intercept(exec_fn *exec, const char *file, char *const *argv, char *const *envp)
{
    if (!next_execve)
        shim_find_exec();
    if (!*shim.ticket || shim_count_words(argv) == 0)
        return exec(file, argv, envp);
    size_t proxy = find_proxy(argv);
    if (proxy)
        return exec_with(exec, file,
                         (const char *[]){shim.helper, "--proxy", shim.ticket, shim.note, NULL},
                         proxy, argv, envp);
    const char *launcher = rank_of(envp);
    if (launcher)
        return exec_with(next_execve, shim.helper,
                         (const char *[]){shim.helper, "--hook", launcher, shim.ticket, NULL}, 0,
                         argv, envp);
    return exec(file, argv, envp);
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
    return intercept(exec_exactly, path, argv, envp);
}

EXPORTED int execv(const char *path, char *const argv[])
{
    return intercept(exec_exactly, path, argv, environ);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
    return intercept(exec_searching, file, argv, environ);
}
