/* Finds a node's fast network: its interfaces, and its RDMA devices. Slower ones, such as those of
 * the management network, are left out. */
#pragma once

#include "proto/node/node.h"

/* Counts only interfaces that are up and have an address, and devices whose first port is active.
 * `root` is where /sys is found: "" but in tests. */
void adapters_from_system(struct node *node, const char *root);
/* For a topology that was read from a file, which has only the speed of each PCI link. */
void adapters_from_file(struct node *node);
