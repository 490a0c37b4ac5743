/* Visits the other nodes: each runs rankenv doctor --visit, by srun or ssh. */
#pragma once

#include "client/cli/doctor/checks.h"

/* Visits doctor->nodes, adds what they find, compares their variables, and fills in
 * doctor->healthy_nodes. The trial maps must have been published. */
void node_check_all(struct doctor *doctor);
