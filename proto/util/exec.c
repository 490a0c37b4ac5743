#include "proto/util/exec.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/text.h"

enum {
    LARGEST_BLOCK = 6 * 1024 * 1024 /* however large the stack may be */
};

static int probe(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return errno;
    if (S_ISDIR(status.st_mode))
        return EISDIR;
    return access(path, X_OK) < 0 ? errno : 0;
}

static int refuse(const char *name, int cause, struct error *error)
{
    error_set(error, "can't run %s: %s", name, strerror(cause));
    return cause == ENOENT || cause == ENOTDIR ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

int exec_find(const char *name, const char *search, char path[PATH_MAX], struct error *error)
{
    if (strchr(name, '/')) {
        int cause = text_copy(path, PATH_MAX, name) ? probe(path) : ENAMETOOLONG;
        return cause ? refuse(name, cause, error) : 0;
    }
    bool denied = false;
    for (const char *folder = search ? search : "/usr/local/bin:/usr/bin:/bin"; *name; folder++) {
        int length = (int)strcspn(folder, ":");
        if (snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folder : ".", name) <
            PATH_MAX) {
            int cause = probe(path);
            if (!cause)
                return 0;
            denied |= cause == EACCES && access(path, F_OK) == 0;
        }
        folder += length;
        if (!*folder)
            break;
    }
    if (denied)
        return refuse(name, EACCES, error);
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
    long max = MIN(sysconf(_SC_ARG_MAX), LARGEST_BLOCK);
    if (total > (size_t)max)
        return error_set(error,
                         "the environment and arguments take %zu bytes, over ARG_MAX (%ld); "
                         "shrink the map%s",
                         total, max, max < LARGEST_BLOCK ? " or raise ulimit -s" : "");
    return 0;
}

int exec_file(const char *path, char *const *argv, char *const *envp, struct error *error)
{
    /* Not execve, which the shim would catch in a dynamic build. The path has a slash. */
    execvpe(path, argv, envp);
    int cause = errno;
    if (cause != E2BIG)
        return refuse(argv[0], cause, error);
    if (exec_check_size(argv, envp, error) == 0)
        error_set(error, "the environment and arguments are over ARG_MAX; shrink the map");
    return EXIT_OWN_FAILURE;
}
