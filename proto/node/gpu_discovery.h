/* Finds a node's GPUs, and the order in which their runtime numbers them. No vendor's library is
 * loaded, since those take up to seconds. Where there are GPUs of several vendors, only the first
 * in enum gpu_vendor counts. `root` is where /sys, /proc and /dev are found: "" but in tests. */
#pragma once

#include "proto/node/node.h"

void gpu_discovery_from_drivers(struct node *node, const char *root);
/* For a topology that was read from a file. If that has the GPUs which this node's drivers have,
 * it is this node's own, and the drivers still say which of them a rank may use. */
void gpu_discovery_from_file(struct node *node, const char *root);
