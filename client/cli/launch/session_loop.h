/* Runs a job on a tree of steps that is ready for it. This is the event loop around session.h: it
 * watches the root step, our signals, our standard input and output, and the clock. */
#pragma once

#include "client/backend/plan.h"
#include "client/cli/launch/printer.h"
#include "client/cli/launch/root.h"

/* All of it is borrowed. */
struct session_loop_options {
    const struct plan *plan;
    struct root *root;
    Step__Job *job;
    const struct lines_target *targets; /* one for each program */
    /* Called once every rank runs. */
    void (*on_started)(void *arg, const Step__Started *started, struct printer *printer);
    /* Returns -1, with the error set, if the job must end. */
    int (*on_examined)(void *arg, const Step__Examined *examined, struct error *error);
    void *arg;
};

/* Returns the exit status once all output is written, after printing why if the job failed. The
 * signals that it passes on stay blocked afterwards, so a late one can't cut our clean-up short.
 * If a user's signal can't end the job in time, it exits the process itself. */
int session_loop_run(const struct session_loop_options *options);
