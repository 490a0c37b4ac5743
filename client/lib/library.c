/* Where the library is, its errors, and environments on their way in and out. */
#include "client/lib/library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/install.h"

static struct error misplaced;

/* At load time, because the loader's name for us may be relative to a folder that the program then
 * leaves, and because no other thread can be in here yet. */
__attribute__((constructor)) static void find_installation(void)
{
    Dl_info self;
    char path[PATH_MAX];
    if (dladdr(&misplaced, &self) && realpath(self.dli_fname, path))
        install_anchor(path, &misplaced);
    else
        error_set(&misplaced, "librankenv can't find its own file; install rankenv again");
}

int library_ready(void)
{
    return *misplaced.text ? error_set(library_error(), "%s", misplaced.text) : 0;
}

struct error *library_error(void)
{
    static _Thread_local struct error error;
    return &error;
}

const char *rankenv_error(void)
{
    return library_error()->text;
}

const char *rankenv_version(void)
{
    return RANKENV_VERSION;
}

int library_require(const void *argument, const char *name)
{
    return argument ? 0 : error_set(library_error(), "the %s is NULL", name);
}

struct env *library_env_in(char *const *envp)
{
    if (library_ready() < 0)
        return NULL;
    struct env *env = env_create(envp ? envp : environ);
    if (!env)
        error_no_memory(library_error());
    return env;
}

char **library_env_out(struct env *env)
{
    char **entries = env_array(env);
    size_t count = 0;
    size_t bytes = 0;
    for (; entries && entries[count]; count++)
        bytes += strlen(entries[count]) + 1;
    char **block = entries ? malloc((count + 1) * sizeof *block + bytes) : NULL;
    if (!block) {
        error_no_memory(library_error());
        return NULL;
    }
    char *next = (char *)(block + count + 1);
    for (size_t i = 0; i < count; i++) {
        block[i] = next;
        next = stpcpy(next, entries[i]) + 1;
    }
    block[count] = NULL;
    return block;
}

int library_open(struct map_handle *handle, const char *ticket, const struct env *env)
{
    handle->daemon.fd = -1;
    if (!env || library_require(ticket, "ticket") < 0)
        return -1;
    return maps_open(handle, ticket, env, library_error());
}
