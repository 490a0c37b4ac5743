#include "proto/util/install.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/text.h"

static char prefix[PATH_MAX];
static bool anchored;

int install_anchor(const char *file, struct error *error)
{
    static const char *const top_folders[] = {"bin", "lib", "lib64", "libexec", NULL};
    text_copy(prefix, sizeof prefix, file);
    for (char *slash; (slash = strrchr(prefix, '/'));) {
        *slash = '\0';
        if (text_is_one_of(slash + 1, top_folders)) {
            anchored = true;
            return 0;
        }
    }
    return error_set(error, "%s is outside its installation; link to it instead of copying it",
                     file);
}

int install_path(const char *relative, char path[PATH_MAX], struct error *error)
{
    if (!anchored) {
        ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
        if (length < 0)
            return error_set(error, "can't read /proc/self/exe (%s); is /proc mounted?",
                             strerror(errno));
        path[length] = '\0';
        if (install_anchor(path, error) < 0)
            return -1;
    }
    if (snprintf(path, PATH_MAX, "%s/%s", prefix, relative) >= PATH_MAX)
        return error_set(error, "the path of the installation is too long: %s", prefix);
    return 0;
}
