/* The prefix is what comes before the last bin, lib, lib64 or libexec in the path. It is found once
 * for the process. */
#include "proto/util/install.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/text.h"

static char prefix[PATH_MAX];
static bool prefix_is_known;

int install_anchor(const char *file, struct error *error)
{
    static const char *const top_folders[] = {"bin", "lib", "lib64", "libexec", NULL};
    text_copy(prefix, sizeof prefix, file);
    for (char *slash = strrchr(prefix, '/'); slash; slash = strrchr(prefix, '/')) {
        *slash = '\0';
        if (text_is_one_of(slash + 1, top_folders)) {
            prefix_is_known = true;
            return 0;
        }
    }
    error_set(error, "%s is outside its installation", file);
    return error_set_hint(error, "link to it instead of copying it");
}

int install_path(const char *relative, char path[PATH_MAX], struct error *error)
{
    if (!prefix_is_known) {
        ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
        if (length < 0) {
            error_set(error, "can't read /proc/self/exe (%s)", strerror(errno));
            return error_set_hint(error, "is /proc mounted?");
        }
        path[length] = '\0';
        if (install_anchor(path, error) < 0)
            return -1;
    }
    if (snprintf(path, PATH_MAX, "%s/%s", prefix, relative) >= PATH_MAX)
        return error_set(error, "the path of the installation is too long: %s", prefix);
    return 0;
}
