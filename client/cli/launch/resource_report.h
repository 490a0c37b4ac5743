/* Shows what the nodes have given each rank: as a table for --dry-run, and as a line for each rank
 * under --verbose. */
#pragma once

#include <stdio.h>

#include "client/backend/plan.h"
#include "proto/step/step.pb-c.h"

/* Zero it, and release it when done. */
struct resource_report {
    const Step__Resources **by_rank; /* NULL for one whose node hasn't said */
    struct arena arena;
};

/* Copies what one node has said. */
void resource_report_add(struct resource_report *report, const struct plan *plan,
                         const Step__Placed *placed);
void resource_report_print(const struct resource_report *report, const struct plan *plan,
                           FILE *out);
void resource_report_release(struct resource_report *report);
