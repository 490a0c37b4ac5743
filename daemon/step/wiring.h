/* Builds the tree below this step as a wiring says, and answers once every station of it has. The
 * links that already lead to the right daemons are kept, and a wiring that is the same as the last
 * is answered without asking anybody. */
#pragma once

#include "daemon/step/overlay/overlay.h"

void overlay_take(struct tree *tree, const struct arrival *arrival);
void overlay_take_answer(struct tree_child *child, const Step__Wired *wired);
