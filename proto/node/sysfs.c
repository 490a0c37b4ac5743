/* A file that is missing, or that a device cgroup withholds, reads as empty. */
#include "proto/node/sysfs.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static int compare_paths(const void *left, const void *right)
{
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

void sysfs_list(glob_t *found, const char *root, const char *pattern)
{
    char *whole = xasprintf("%s%s", root, pattern);
    *found = (glob_t){0};
    if (glob(whole, GLOB_NOSORT, NULL, found) == 0)
        qsort(found->gl_pathv, found->gl_pathc, sizeof(char *), compare_paths);
    free(whole);
}

size_t sysfs_count(const char *root, const char *pattern)
{
    glob_t found;
    sysfs_list(&found, root, pattern);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

const char *sysfs_read(struct buffer *text, const char *folder, const char *file)
{
    char *path = xasprintf("%s/%s", folder, file);
    buffer_truncate(text, 0);
    io_read_file(path, text);
    free(path);
    return buffer_text(text);
}

const char *sysfs_value(const char *text, const char *key)
{
    while (*text) {
        const char *value = text_after(text, key);
        if (value)
            return value + strspn(value, " \t");
        text = strchrnul(text, '\n');
        text += *text == '\n';
    }
    return "";
}

hwloc_obj_t sysfs_pci_device(hwloc_topology_t topology, const char *folder, const char *file)
{
    char *path = xasprintf("%s/%s", folder, file);
    char *real = realpath(path, NULL);
    hwloc_obj_t device = NULL;
    for (char *slash; real && !device && (slash = strrchr(real, '/')); *slash = '\0')
        device = hwloc_get_pcidev_by_busidstring(topology, slash + 1);
    free(real);
    free(path);
    return device;
}
