/* Has each launcher in PATH start a rank or two with a map. A launcher passes if the ranks print
 * the map's value and their receipts arrive. */
#pragma once

#include "client/cli/doctor/checks.h"

/* Uses doctor->healthy_nodes, if there are any. Interrupts are deferred from here on. */
void launcher_check_all(struct doctor *doctor);
