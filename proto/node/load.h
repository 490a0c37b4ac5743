/* Finds out what hardware a node has. */
#pragma once

#include "proto/node/node.h"
#include "proto/util/error.h"

/* Reads this node, or an hwloc XML file unless `file` is "". Returns NULL on failure. */
struct node *node_load(const char *file, bool with_devices, struct error *error);
/* Accepts NULL. */
void node_destroy(struct node *node);
