/* Only for linking the shim against; nothing ever loads it. glibc 2.34 moved these functions from
 * libdl to libc, and a reference that names either library fails under the other kind of glibc.
 * Taken from here, they name none. */
#include <dlfcn.h>
#include <stddef.h>

void *dlopen(const char *file, int mode)
{
    return NULL;
}

void *dlsym(void *handle, const char *name)
{
    return NULL;
}

int dladdr(const void *address, Dl_info *info)
{
    return 0;
}
