/* Finds a free port for a launch's rank 0, and keeps others from getting it while the rank starts.
 */
#pragma once

#include "daemon/core/request.h"

void ports_reserve(struct request *request);
