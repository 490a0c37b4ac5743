/* Reads what drivers say of their devices, in /sys and /proc. */
#pragma once

#include <glob.h>
#include <hwloc.h>

#include "proto/util/buffer.h"

/* Gives the paths that match ROOT followed by the pattern, with any numbers in them in rising
 * order. The caller calls globfree. */
void sysfs_list(glob_t *found, const char *root, const char *pattern);
size_t sysfs_count(const char *root, const char *pattern);

/* Replaces `text` with the contents of FOLDER/FILE, and returns them: "" if it can't be read. */
const char *sysfs_read(struct buffer *text, const char *folder, const char *file);
/* In lines of a key and its value, returns the text from this key's value on, or "". */
const char *sysfs_value(const char *text, const char *key);

/* The PCI device that is last named in the real path of FOLDER/FILE, or NULL. */
hwloc_obj_t sysfs_pci_device(hwloc_topology_t topology, const char *folder, const char *file);
