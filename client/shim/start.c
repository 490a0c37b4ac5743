/* What the shim does as it is loaded. */
#include "client/shim/shim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "client/launchers/slurm/variables.h"
#include "client/shim/variables.h"

struct shim shim = {.note = "-"};

const char *shim_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t shim_count_words(char *const *words)
{
    size_t count = 0;
    while (words && words[count])
        count++;
    return count;
}

bool shim_is_launcher(const char *path)
{
    const char *name = shim_basename(path);
    size_t length = strlen(name);
    for (const char *at = shim.launchers; length && (at = strstr(at, name)); at++)
        if ((at == shim.launchers || at[-1] == ':') && (at[length] == ':' || !at[length]))
            return true;
    return false;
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
    if (!dladdr(&shim, &self) || !self.dli_fname)
        return false;
    int folder = (int)(shim_basename(self.dli_fname) - self.dli_fname);
    return snprintf(shim.helper, sizeof shim.helper, "%.*srankenv-exec", folder, self.dli_fname) <
           (int)sizeof shim.helper;
}

/* For a launcher that was started by a process without the shim, or by posix_spawn. */
static void wrap_self(const char *path, char **argv)
{
    /* The kernel has put a script's interpreter in front. */
    size_t start = 0;
    for (size_t i = 1;
         i <= 2 && argv[0] && argv[i - 1] && argv[i] && strcmp(argv[0], path) != 0 && !start; i++)
        if (strcmp(argv[i], path) == 0)
            start = i;
    if (argv[0])
        shim_exec_wrapped(path, argv + start, environ);
}

bool shim_sets(const char *entry, const char *name)
{
    return strncmp(entry, name, strlen(name)) == 0 && entry[strlen(name)] == '=';
}

/* The wrapper has just put the shim last in LD_PRELOAD, for this process alone. By hand, because
 * bash has an unsetenv of its own, which isn't ready yet. */
static void leave_environment(void)
{
    char **kept = environ;
    for (char **entry = environ; *entry; entry++) {
        char *after_users = shim_sets(*entry, "LD_PRELOAD") ? strrchr(*entry, ':') : NULL;
        if (after_users)
            *after_users = '\0';
        if (after_users ||
            !(shim_sets(*entry, "LD_PRELOAD") || shim_sets(*entry, SHIM_PROGRAMS_VARIABLE) ||
              shim_sets(*entry, SHIM_WRAPPED_VARIABLE)))
            *kept++ = *entry;
    }
    *kept = NULL;
    *shim.ticket = '\0';
}

__attribute__((constructor)) static void start(int argc, char **argv)
{
    const char *path = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    shim_find_exec();
    /* Our own helper is static, except in a sanitized build. */
    if (!path || strstr(path, "/libexec/rankenv/") || !find_helper() ||
        !copy_variable(shim.ticket, sizeof shim.ticket, "RANKENV_TICKET")) {
        *shim.ticket = '\0';
        return;
    }
    copy_variable(shim.launchers, sizeof shim.launchers, SHIM_PROGRAMS_VARIABLE);
    copy_variable(shim.note, sizeof shim.note, SHIM_NOTE_VARIABLE);
    shim.program = shim_basename(path);
    shim.in_worker = getenv(SHIM_WORKER_VARIABLE) != NULL;
    if (!shim_is_launcher(path))
        return;
    const char *wrapped = getenv(SHIM_WRAPPED_VARIABLE);
    if (!wrapped || strtol(wrapped, NULL, 10) != getpid())
        wrap_self(path, argv);
    else if (strcmp(shim.program, "srun") == 0 && getenv(SRUN_TICKET_VARIABLE))
        leave_environment(); /* or the site's prologs would inherit it */
}
