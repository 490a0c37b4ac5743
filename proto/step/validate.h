/* Refuses an overlay or a job that the CLI would never send, so that the code which acts on them
 * need not check. Both functions return 0 or -1. */
#pragma once

#include "proto/step/layout.h"
#include "proto/util/error.h"

int validate_overlay(const Step__Overlay *overlay, struct error *error);
/* `tree` is the subtree of the step that is to run it. */
int validate_job(const Step__Job *job, struct subtree tree, struct error *error);
