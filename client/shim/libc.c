/* The functions of libc that the shim stands in for. Inside libc they call each other directly, so
 * each needs a stand-in of its own. */
#include "client/launchers/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_REFUSED = 125 /* rankenv's EXIT_OWN_FAILURE */
};

static struct {
    __typeof__(execve) *execve;
    __typeof__(execvpe) *execvpe;
    __typeof__(fexecve) *fexecve;
    __typeof__(posix_spawn) *posix_spawn;
    __typeof__(posix_spawnp) *posix_spawnp;
    __typeof__(system) *system;
    __typeof__(popen) *popen;
    __typeof__(setenv) *setenv;
    __typeof__(putenv) *putenv;
} libc;

#define FIND(name) (libc.name = (__typeof__(libc.name))dlsym(RTLD_NEXT, #name))

void shim_find_libc(void)
{
    FIND(execve);
    FIND(execvpe);
    FIND(posix_spawn);
    FIND(posix_spawnp);
    FIND(fexecve);
}

int shim_execve(const struct shim_call *call, const char *path, char *const *argv,
                char *const *envp)
{
    if (!path && call->file) {
        errno = ENOMEM;
        return -1;
    }
    if (call->searches)
        return libc.execvpe(path, argv, envp);
    return libc.execve(path, argv, envp);
}

static int exec_program(const char *file, bool searches, char *const *argv, char *const *envp)
{
    return shim_call(&(struct shim_call){shim_execve, file, searches, argv, envp, NULL, NULL});
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
    return exec_program(path, false, argv, envp);
}

EXPORTED int execv(const char *path, char *const argv[])
{
    return exec_program(path, false, argv, environ);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
    return exec_program(file, true, argv, environ);
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const envp[])
{
    return exec_program(file, true, argv, envp);
}

static int exec_list(const char *file, bool searches, bool has_envp, const char *first,
                     va_list rest)
{
    size_t count = 1;
    va_list counted;
    va_copy(counted, rest);
    for (const char *word = first; word; word = va_arg(counted, const char *))
        count++;
    va_end(counted);
    char *argv[count];
    argv[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        argv[i] = va_arg(rest, char *);
    return exec_program(file, searches, argv, has_envp ? va_arg(rest, char **) : environ);
}

EXPORTED int execl(const char *path, const char *arg, ...)
{
    va_list rest;
    va_start(rest, arg);
    int result = exec_list(path, false, false, arg, rest);
    va_end(rest);
    return result;
}

EXPORTED int execlp(const char *file, const char *arg, ...)
{
    va_list rest;
    va_start(rest, arg);
    int result = exec_list(file, true, false, arg, rest);
    va_end(rest);
    return result;
}

EXPORTED int execle(const char *path, const char *arg, ...)
{
    va_list rest;
    va_start(rest, arg);
    int result = exec_list(path, false, true, arg, rest);
    va_end(rest);
    return result;
}

/* The descriptor may close at the exec, so the helper is given the file's own path. */
static int start_descriptor(const struct shim_call *call, const char *path, char *const *argv,
                            char *const *envp)
{
    if (path == call->file)
        return libc.fexecve(*(const int *)call->detail, argv, envp);
    return shim_execve(call, path, argv, envp);
}

EXPORTED int fexecve(int fd, char *const argv[], char *const envp[])
{
    char link[32];
    char real[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, real, sizeof real - 1);
    real[length > 0 ? length : 0] = '\0';
    const char *path = access(real, X_OK) == 0 ? real : link;
    return shim_call(&(struct shim_call){start_descriptor, path, false, argv, envp, NULL, &fd});
}

struct spawn_arguments {
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int start_spawn(const struct shim_call *call, const char *path, char *const *argv,
                       char *const *envp)
{
    const struct spawn_arguments *spawn = call->detail;
    if (!path)
        return ENOMEM;
    if (call->searches)
        return libc.posix_spawnp(spawn->pid, path, spawn->actions, spawn->attributes, argv, envp);
    return libc.posix_spawn(spawn->pid, path, spawn->actions, spawn->attributes, argv, envp);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path,
                         const posix_spawn_file_actions_t *file_actions,
                         const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    struct spawn_arguments spawn = {pid, file_actions, attrp};
    return shim_call(&(struct shim_call){start_spawn, path, false, argv, envp, NULL, &spawn});
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file,
                          const posix_spawn_file_actions_t *file_actions,
                          const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    struct spawn_arguments spawn = {pid, file_actions, attrp};
    return shim_call(&(struct shim_call){start_spawn, file, true, argv, envp, NULL, &spawn});
}

/* system and popen hand `environ` to the shell, and other threads may be reading it. So the shell's
 * first command turns the shim on for what it starts. Only a program that has dropped our
 * variables gets them put into `environ`, hidden, since ps would show them in the command. Returns
 * a new command for the caller to free, or NULL if this one needs nothing. */
static char *prefix_shell_command(const char *command)
{
    char *text;
    shim_start();
    if (!command || !shim_is_on(environ) || preload_is_on(environ) || access(shim.path, R_OK) < 0)
        return NULL;
    bool dropped = !preload_get(environ, SHIM_TICKET_VARIABLE) &&
                   !preload_get(environ, PRELOAD_HIDDEN SHIM_TICKET_VARIABLE);
    for (char *const *entry = shim.variables; dropped && *entry; entry++)
        FIND(putenv)(*entry);
    int length =
        asprintf(&text, "export " PRELOAD_MARK "= LD_AUDIT=\"%s${LD_AUDIT+:$LD_AUDIT}\"; %s",
                 shim.path, command);
    return length < 0 ? NULL : text;
}

EXPORTED int system(const char *command)
{
    char *prefixed = prefix_shell_command(command);
    int status = FIND(system)(prefixed ? prefixed : command);
    free(prefixed);
    return status;
}

EXPORTED FILE *popen(const char *command, const char *modes)
{
    char *prefixed = prefix_shell_command(command);
    FILE *stream = FIND(popen)(prefixed ? prefixed : command, modes);
    free(prefixed);
    return stream;
}

/* This process may be making itself a rank with no exec. It exits if the helper finds that it would
 * have the wrong environment; the helper has then said why. */
static void check_in_process(void)
{
    pid_t child;
    int status = 0;
    char *argv[] = {shim.helper, SHIM_IN_PROCESS_FLAG, NULL};
    if (access(shim.helper, X_OK) < 0)
        return; /* the program has entered a container */
    if (posix_spawn(&child, shim.helper, NULL, NULL, argv, environ) != 0)
        _exit(EXIT_REFUSED);
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status != 0)
        _exit(EXIT_REFUSED);
}

EXPORTED int setenv(const char *name, const char *value, int replace)
{
    if (!libc.setenv)
        FIND(setenv);
    int result = libc.setenv(name, value, replace);
    if (result == 0 && shim_is_one_of(name, shim_in_process) && shim_is_on(environ))
        check_in_process();
    return result;
}

/* Python before 3.9 uses this one. */
EXPORTED int putenv(char *string)
{
    if (!libc.putenv)
        FIND(putenv);
    int result = libc.putenv(string);
    for (const char *const *name = shim_in_process; result == 0 && *name; name++)
        if (shim_sets(string, *name) && shim_is_on(environ))
            check_in_process();
    return result;
}
