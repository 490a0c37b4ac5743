/* Sends each request to its handler, after checking who may send it and whose map it names. */
#pragma once

#include "daemon/core/request.h"

void dispatch(struct request *request);
