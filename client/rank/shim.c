/* rankenv-shim.so, in LD_PRELOAD between rankenv and the launcher. It only ever puts rankenv-exec
 * in front of a program: of a launcher, by whatever path it is called; of a Hydra proxy that is
 * started on another node; and of a rank that such a proxy or torchrun starts.
 *
 * It is loaded into shells and whatever else a script runs, and its exec functions may be called
 * after vfork, so it allocates nothing and links nothing of ours. */
#include "client/rank/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define HELPER "rankenv-exec"
#define PROXY "hydra_pmi_proxy"
#define WORKER_VARIABLE "TORCHELASTIC_RESTART_COUNT"

typedef int exec_fn(const char *file, char *const argv[], char *const envp[]);

static exec_fn *next_execve;
static exec_fn *next_execvpe;
static char helper[PATH_MAX];
static char ticket[1152];
static char launchers[1024];
static char note[1024] = "-";
static bool in_proxy;
static bool in_worker; /* of torchrun */

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static size_t count_words(char *const *argv)
{
    size_t count = 0;
    while (argv && argv[count])
        count++;
    return count;
}

static bool is_launcher(const char *path)
{
    const char *name = base_name(path);
    size_t length = strlen(name);
    for (const char *at = launchers; length && (at = strstr(at, name)); at++)
        if ((at == launchers || at[-1] == ':') && (at[length] == ':' || !at[length]))
            return true;
    return false;
}

/* Runs `file` with `words` put in before argv[at]. */
static int exec_with(exec_fn *exec, const char *file, const char *const *words, size_t at,
                     char *const *argv, char *const *envp)
{
    size_t added = count_words((char *const *)words);
    size_t count = count_words(argv);
    char *joined[added + count + 1];
    memcpy(joined, argv, at * sizeof(char *));
    memcpy(joined + at, words, added * sizeof(char *));
    memcpy(joined + at + added, argv + at, (count - at + 1) * sizeof(char *));
    return exec(file, joined, envp);
}

static int exec_wrapped(const char *path, char *const *argv, char *const *envp)
{
    return exec_with(next_execve, helper, (const char *[]){helper, "--wrap", path, NULL}, 0, argv,
                     envp);
}

/* Hydra quotes the proxy's path for the remote shell. */
static size_t find_proxy(char *const *argv)
{
    if (strncmp(program_invocation_short_name, "mpi", 3) != 0 && !in_proxy)
        return 0;
    for (size_t i = 1; argv[i]; i++)
        if (strcmp(base_name(argv[i]), PROXY) == 0 || strcmp(base_name(argv[i]), PROXY "\"") == 0)
            return strcmp(argv[i - 1], note) == 0 ? 0 : i;
    return 0;
}

/* A caller that tries each folder of PATH in turn must see the misses. */
static int exec_exactly(const char *path, char *const *argv, char *const *envp)
{
    if (is_launcher(path) && access(path, X_OK) == 0)
        return exec_wrapped(path, argv, envp);
    return next_execve(path, argv, envp);
}

static int exec_searching(const char *file, char *const *argv, char *const *envp)
{
    if (!is_launcher(file))
        return next_execvpe(file, argv, envp);
    if (strchr(file, '/'))
        return exec_exactly(file, argv, envp);
    char path[PATH_MAX];
    for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
        int length = (int)strcspn(folder, ":");
        if (length && snprintf(path, sizeof path, "%.*s/%s", length, folder, file) < PATH_MAX &&
            access(path, X_OK) == 0)
            return exec_wrapped(path, argv, envp);
        folder += length;
    }
    return next_execvpe(file, argv, envp);
}

static bool has_variable(char *const *envp, const char *assignment)
{
    for (; envp && *envp; envp++)
        if (strncmp(*envp, assignment, strlen(assignment)) == 0)
            return true;
    return false;
}

/* The launcher for which this exec starts a rank, or NULL. torchrun goes by many names, and is told
 * by the variables that it gives its workers and lacks itself. */
static const char *rank_of(char *const *envp)
{
    if (in_proxy && (has_variable(envp, "PMI_RANK=") || has_variable(envp, "PMI_ID=")))
        return "hydra";
    if (!in_worker && has_variable(envp, WORKER_VARIABLE "=") &&
        has_variable(envp, "TORCHELASTIC_RUN_ID=") && has_variable(envp, "RANK="))
        return "torchrun";
    return NULL;
}

static void find_next(void)
{
    next_execve = (exec_fn *)dlsym(RTLD_NEXT, "execve");
    next_execvpe = (exec_fn *)dlsym(RTLD_NEXT, "execvpe");
}

static int intercept(exec_fn *exec, const char *file, char *const *argv, char *const *envp)
{
    if (!next_execve)
        find_next();
    if (!*ticket || count_words(argv) == 0)
        return exec(file, argv, envp);
    size_t proxy = find_proxy(argv);
    if (proxy)
        return exec_with(exec, file, (const char *[]){helper, "--proxy", ticket, note, NULL}, proxy,
                         argv, envp);
    const char *launcher = rank_of(envp);
    if (launcher)
        return exec_with(next_execve, helper,
                         (const char *[]){helper, "--hook", launcher, ticket, NULL}, 0, argv, envp);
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

/* ASan refuses to start a program if any other library is loaded ahead of it. */
EXPORTED const char *__asan_default_options(void);
EXPORTED const char *__asan_default_options(void) /* NOLINT: its name is ASan's */
{
    return "verify_asan_link_order=0";
}

static bool copy_variable(char *into, size_t size, const char *name)
{
    const char *value = getenv(name);
    return value && snprintf(into, size, "%s", value) < (int)size;
}

static bool find_helper(void)
{
    Dl_info self;
    if (!dladdr(helper, &self) || !self.dli_fname)
        return false;
    int folder = (int)(base_name(self.dli_fname) - self.dli_fname);
    return snprintf(helper, sizeof helper, "%.*s" HELPER, folder, self.dli_fname) <
           (int)sizeof helper;
}

/* For a launcher that was started by a process without the shim, or by posix_spawn. */
static void wrap_self(const char *path, char **argv)
{
    const char *wrapped = getenv(SHIM_WRAPPED_VARIABLE);
    if (wrapped && strtol(wrapped, NULL, 10) == getpid())
        return;
    /* The kernel has put a script's interpreter in front. */
    size_t start = 0;
    for (size_t i = 1;
         i <= 2 && argv[0] && argv[i - 1] && argv[i] && strcmp(argv[0], path) != 0 && !start; i++)
        if (strcmp(argv[i], path) == 0)
            start = i;
    if (argv[0])
        exec_wrapped(path, argv + start, environ);
}

__attribute__((constructor)) static void start(int argc, char **argv)
{
    const char *path = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    find_next();
    /* Our own helper is static, except in a sanitized build. */
    if (!path || strstr(path, "/libexec/rankenv/") || !find_helper() ||
        !copy_variable(ticket, sizeof ticket, "RANKENV_TICKET")) {
        *ticket = '\0';
        return;
    }
    copy_variable(launchers, sizeof launchers, SHIM_PROGRAMS_VARIABLE);
    copy_variable(note, sizeof note, SHIM_NOTE_VARIABLE);
    in_proxy = strcmp(base_name(path), PROXY) == 0;
    in_worker = getenv(WORKER_VARIABLE) != NULL;
    if (is_launcher(path))
        wrap_self(path, argv);
}
