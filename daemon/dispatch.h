/* Sends each request to its handler, after checking who may send it and whose map it names. */
#pragma once

#include "daemon/core/connection.h"

/* The request is answered exactly once, now or later, with a Failure if it is not allowed. */
void dispatch(struct request *request);
