/* Refuses a wiring or a job that the CLI would never send, so that nothing after it need look. */
#pragma once

#include "proto/base/error.h"
#include "proto/launch/layout.h"

int check_wiring(const Step__Wiring *wiring, struct error *error);
/* `tree` is the subtree of the step that is to run it. */
int check_job(const Step__Job *job, struct subtree tree, struct error *error);
