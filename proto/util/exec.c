/* Failures get a shell's exit statuses: 127 if there is no such file, and 126 if it can't be run.
 */
#include "proto/util/exec.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/text.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

enum {
    /* Linux takes no more arguments and environment than this, however large the stack may be. */
    KERNEL_ARG_MAX = 6 * 1024 * 1024
};

/* Returns 0, or the errno that says why the file can't be run. */
static int check_executable(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return errno;
    if (S_ISDIR(status.st_mode))
        return EISDIR;
    return access(path, X_OK) < 0 ? errno : 0;
}

/* Returns the exit status for that errno. */
static int set_exec_error(const char *name, int cause, struct error *error)
{
    error_set(error, "can't run %s: %s", name, strerror(cause));
    return cause == ENOENT || cause == ENOTDIR ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static int check_given_path(const char *name, char path[PATH_MAX], struct error *error)
{
    if (!text_copy(path, PATH_MAX, name))
        return set_exec_error(name, ENAMETOOLONG, error);
    int cause = check_executable(path);
    return cause ? set_exec_error(name, cause, error) : 0;
}

/* An empty element of a PATH means the working directory. Returns whether the result fits. */
static bool join_path(char path[PATH_MAX], const char *folder, int length, const char *name)
{
    if (length == 0)
        return snprintf(path, PATH_MAX, "./%s", name) < PATH_MAX;
    return snprintf(path, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX;
}

int exec_find(const char *name, const char *search, char path[PATH_MAX], struct error *error)
{
    if (strchr(name, '/'))
        return check_given_path(name, path, error);

    bool denied = false;
    const char *folder = search ? search : DEFAULT_PATH;
    while (*name) {
        int length = (int)strcspn(folder, ":");
        if (join_path(path, folder, length, name)) {
            int cause = check_executable(path);
            if (!cause)
                return 0;
            /* EACCES may also come from a folder that we can't search, which proves nothing. */
            if (cause == EACCES && access(path, F_OK) == 0)
                denied = true;
        }
        if (!folder[length])
            break;
        folder += length + 1;
    }
    if (denied)
        return set_exec_error(name, EACCES, error);
    error_set(error, "%s: command not found", name);
    return EXIT_NOT_FOUND;
}

int exec_check_size(char *const *argv, char *const *envp, struct error *error)
{
    size_t total = 0;
    for (; argv && *argv; argv++)
        total += strlen(*argv) + 1 + sizeof(char *);
    for (; *envp; envp++) {
        size_t size = strlen(*envp) + 1;
        if (size > EXEC_MAX_STRING_LENGTH)
            return error_set(error, "%.*s takes %zu bytes, over Linux's 128 KiB for one variable",
                             (int)strcspn(*envp, "="), *envp, size);
        total += size + sizeof(char *);
    }
    long max = MIN(sysconf(_SC_ARG_MAX), KERNEL_ARG_MAX);
    if (total <= (size_t)max)
        return 0;
    error_set(error, "the environment and arguments take %zu bytes, over ARG_MAX (%ld)", total,
              max);
    return error_set_hint(error, "shrink the map%s",
                          max < KERNEL_ARG_MAX ? " or raise ulimit -s" : "");
}

int exec_file(const char *path, char *const *argv, char *const *envp, struct error *error)
{
    /* In a dynamic build the shim would intercept execve. The path has a slash, so execvpe does no
     * search. */
    execvpe(path, argv, envp);
    int cause = errno;
    if (cause != E2BIG)
        return set_exec_error(argv[0], cause, error);
    if (exec_check_size(argv, envp, error) == 0) {
        error_set(error, "the environment and arguments are over ARG_MAX");
        error_set_hint(error, "shrink the map");
    }
    return EXIT_OWN_FAILURE;
}
