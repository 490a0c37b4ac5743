/* Decides what becomes of a request to start a program: it goes through rankenv-exec if it may
 * start a launcher or a rank, and either way the new program gets the shim. This may run after
 * vfork or in a signal handler, so nothing here uses malloc. */
#include "client/launchers/shim.h"

#include <alloca.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* A thread's stack may be small. Beyond this, memory is mapped, which a successful exec after
     * vfork leaves behind in the parent. */
    MAX_STACK_BYTES = 48 * 1024,
    HELPER_WORDS = 6, /* the fixed words of helper_command, and its NULL */
};

/* An empty ticket turns the map off. NULL means that the caller has dropped it, as env -i does. */
static const char *ticket_in(char *const *envp)
{
    const char *ticket = preload_get(envp, SHIM_TICKET_VARIABLE);
    return ticket ? ticket : preload_get(envp, PRELOAD_HIDDEN SHIM_TICKET_VARIABLE);
}

bool shim_is_on(char *const *envp)
{
    const char *ticket = ticket_in(envp);
    if (!ticket)
        ticket = ticket_in(environ);
    if (!ticket)
        ticket = ticket_in(shim.variables);
    return ticket && *ticket && *shim.path;
}

bool shim_is_turned_off(char *const *envp)
{
    const char *ticket = preload_get(envp, SHIM_TICKET_VARIABLE);
    return ticket && !*ticket && *shim.path;
}

/* Whether an exec goes through rankenv-exec. */
enum route {
    ROUTE_DIRECT,
    ROUTE_HELPER_IF_FOUND, /* a caller that tries each folder of PATH in turn must see the misses */
    ROUTE_HELPER,
};

/* Looks for a watched variable with a value that the last hook didn't see. */
static enum route route_by_variables(char *const *envp, char *const *hidden)
{
    /* The launchers' own hooks are still set, and only the helper knows how to remove them. */
    if (shim_is_turned_off(envp))
        return ROUTE_HELPER_IF_FOUND;
    enum route found = ROUTE_DIRECT;
    const char *seen = preload_get(envp, SHIM_SEEN_VARIABLE);
    if (!seen)
        seen = preload_get(hidden ? hidden : envp, PRELOAD_HIDDEN SHIM_SEEN_VARIABLE);
    for (const struct shim_watched *each = shim_watched; each->name && found != ROUTE_HELPER;
         each++) {
        char digest[SHIM_DIGEST_SIZE];
        const char *value = preload_get(envp, each->name);
        if (!value)
            continue;
        shim_digest(each->name, value, digest);
        if (!seen || !strstr(seen, digest))
            found = each->certain ? ROUTE_HELPER : ROUTE_HELPER_IF_FOUND;
    }
    return found;
}

static bool needs_helper(const struct preload *preload)
{
    const struct preload_target *target = preload->target;
    const char *name = shim_basename(target->path);
    if (strcmp(name, SHIM_HELPER) == 0 || strcmp(target->name, SHIM_HELPER) == 0)
        return false;
    enum route route = route_by_variables(preload->envp, preload->hidden);
    if (route == ROUTE_HELPER)
        return true;
    if (route == ROUTE_DIRECT && !shim_is_one_of(name, shim_programs) &&
        !shim_is_one_of(target->name, shim_programs))
        return false;
    /* The caller may have entered a container that lacks the helper. */
    return access(target->path, X_OK) == 0 && access(shim.helper, X_OK) == 0;
}

static size_t count_watched(void)
{
    size_t count = 0;
    while (shim_watched[count].name)
        count++;
    return count;
}

/* Builds the command line of SHIM_EXEC_FLAG in `argv`, and returns that. */
static char **helper_command(const struct shim_call *call, const char *path, char **argv)
{
    char **word = argv;
    *word++ = shim.helper;
    *word++ = SHIM_EXEC_FLAG;
    *word++ = (char *)(call->caller ? call->caller : program_invocation_short_name);
    for (const struct shim_watched *each = shim_watched; each->name; each++) {
        char *own = preload_get(environ, each->name);
        const char *given = preload_get(call->envp, each->name);
        if (own && (!given || strcmp(own, given) != 0))
            *word++ = own - strlen(each->name) - 1; /* the whole NAME=VALUE */
        else if (own)
            *word++ = (char *)each->name;
    }
    *word++ = "--";
    *word++ = (char *)path;
    memcpy(word, call->argv, (shim_count_words(call->argv) + 1) * sizeof *word);
    return argv;
}

/* posix_spawn returns the error, and the execs leave it in errno. */
static bool failed_with_e2big(int result)
{
    return result == E2BIG || (result < 0 && errno == E2BIG);
}

/* To the helper, /proc/self/exe would mean the helper. Returns `path`, or the file that it names.
 */
static const char *path_for_helper(const char *path, char real[PATH_MAX])
{
    ssize_t length = strcmp(path, "/proc/self/exe") == 0 ? readlink(path, real, PATH_MAX - 1) : -1;
    if (length < 0)
        return path;
    real[length] = '\0';
    return real;
}

/* `is_checked` says that this exec must not go to the helper, as when it has come from there. */
static int start_target(const struct shim_call *call, struct preload_target *target,
                        bool is_checked)
{
    const char *path = target->path;
    char real[PATH_MAX];
    struct preload preload = {target, shim.path, call->envp,
                              ticket_in(call->envp) ? NULL : shim.variables};
    bool by_helper = !is_checked && needs_helper(&preload);
    if (!by_helper && shim_is_turned_off(call->envp))
        return call->start(call, call->file, call->argv, call->envp);
    size_t words = by_helper ? HELPER_WORDS + count_watched() + shim_count_words(call->argv) : 0;
    if (by_helper)
        *target = (struct preload_target){.path = shim.helper, .method = PRELOAD_AUDIT};

    size_t size = words * sizeof(char *) + preload_size(&preload);
    char **room = size <= MAX_STACK_BYTES ? alloca(size)
                                          : mmap(NULL, size, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return call->start(call, NULL, NULL, NULL);
    char *const *argv =
        by_helper ? helper_command(call, path_for_helper(path, real), room) : call->argv;
    int result = call->start(call, target->path, argv, preload_environment(&preload, room + words));
    int cause = errno;
    if (size > MAX_STACK_BYTES)
        munmap(room, size);
    errno = cause;
    /* xargs leaves no room for our variables, so the program then starts without the shim. */
    if (!by_helper && failed_with_e2big(result))
        return call->start(call, path, call->argv, call->envp);
    return result;
}

/* Finds the file as execvp would. Returns false if it is in no folder. */
static bool search_path(const char *file, char path[PATH_MAX])
{
    const char *folders = preload_get(environ, "PATH");
    for (const char *folder = folders ? folders : "/bin:/usr/bin";; folder++) {
        int length = (int)strcspn(folder, ":");
        int size = snprintf(path, PATH_MAX, "%.*s%s%s/", length, folder, length ? "/" : "./", file);
        /* With a slash at its end, a path that exists and is no folder gives ENOTDIR. */
        if (size < PATH_MAX && access(path, F_OK) < 0 && errno == ENOTDIR) {
            path[size - 1] = '\0';
            if (access(path, X_OK) == 0)
                return true;
        }
        folder += length;
        if (!*folder)
            return false;
    }
}

int shim_call(const struct shim_call *call)
{
    char found[PATH_MAX];
    struct preload_target target;
    shim_start();
    if (!call->file || shim_count_words(call->argv) == 0 ||
        !(shim_is_on(call->envp) || shim_is_turned_off(call->envp)))
        return call->start(call, call->file, call->argv, call->envp);
    bool by_name = call->searches && !strchr(call->file, '/');
    bool is_missing = by_name && !search_path(call->file, found);
    if (is_missing)
        target = (struct preload_target){.path = call->file, .method = PRELOAD_AUDIT};
    else
        preload_inspect(&target, by_name ? found : call->file, shim.path);
    /* The map's PATH may have what the caller's lacks, so only with no map is the search over. */
    return start_target(call, &target, is_missing && shim_is_turned_off(call->envp));
}

int shim_call_direct(const struct shim_call *call)
{
    struct preload_target target;
    const char *mark = preload_get(call->envp, PRELOAD_MARK);
    preload_inspect(&target, call->file, shim.path);
    target.method = PRELOAD_DIRECT;
    /* With no helper to take the shim out, the program would start again without end. */
    if (shim_is_turned_off(call->envp))
        return access(shim.helper, X_OK) == 0 && access(call->file, X_OK) == 0
                   ? start_target(call, &target, false)
                   : -1;
    return start_target(call, &target, mark && strcmp(mark, call->file) == 0);
}
