/* What rankenv status --daemon shows: the daemon's metrics, and problems for an admin to mend. */
#pragma once

#include "daemon/core/connection.h"

/* Answers the request. A site daemon that depends on MUNGE tries munged first. */
void health_check(struct request *request);
