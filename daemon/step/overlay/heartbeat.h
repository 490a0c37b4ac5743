/* Heartbeats between a step and its peers during a launch. A peer that stays silent for the idle
 * timeout is given up for lost. A heartbeat to the parent also names the tree nodes that are being
 * waited for, so that the CLI can show them. */
#pragma once

#include "daemon/step/overlay/overlay.h"

/* Checks the peers for silence and sends a heartbeat. Silence is excused while the Slurm job
 * `slurm_job` is suspended; it is "" outside Slurm. Asking Slurm may block for some seconds. */
void heartbeat_tick(struct overlay *overlay, const char *slurm_job);
/* For long work that keeps the loop from turning. */
void heartbeat_send_if_due(struct overlay *overlay);
void heartbeat_handle(struct overlay_child *child, const Step__Heartbeat *heartbeat);
