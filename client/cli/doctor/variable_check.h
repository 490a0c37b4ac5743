/* Finds the variables that matter to parallel jobs and differ between nodes, and the startup files
 * that set them. Each node prints its own as marked lines, and the head compares them. */
#pragma once

#include "client/cli/doctor/checks.h"

/* On a visited node. `by_ssh` says that the visit came through the user's shell, and not from a
 * scheduler. `limit_ms` is how long the startup files may take. */
void variable_check_print(struct doctor *doctor, bool by_ssh, int64_t limit_ms);
/* On the head. `outputs` has what the visit to each of `hosts` printed. */
void variable_check_compare(struct doctor *doctor, const char *const *hosts,
                            const char *const *outputs, size_t count);
