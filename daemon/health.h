/* What rankenv status --daemon shows. */
#pragma once

#include "daemon/core/request.h"

enum problem {
    PROBLEM_CONFIGURATION,
    PROBLEM_STORAGE,
    PROBLEM_DAMAGE,
    PROBLEM_COUNT,
};

/* Records what is wrong, for an admin to see. NULL says that it no longer is. */
void health_set_problem(enum problem problem, const char *text);
void health_check(struct request *request);
