/* Runs a job on a wired tree: passes input and signals down, takes output and failures, and decides
 * when the job must end and with which status. */
#pragma once

#include "client/backend/plan.h"
#include "client/cli/launch/printer.h"
#include "client/cli/launch/root.h"

struct session_setup {
    const struct plan *plan;
    struct root *root;
    Step__Job *job;
    const struct lines_target *targets; /* one for each program */
    /* Called once every rank runs. */
    void (*started)(void *arg, const Step__Started *started, struct printer *printer);
    void *arg;
};

/* Returns the exit status, after printing why if the job failed. */
int session_run(const struct session_setup *setup);
