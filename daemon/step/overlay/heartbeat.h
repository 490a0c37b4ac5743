/* Signs of life along the tree's links during a launch. A link that stays silent is cut. Upwards, a
 * pulse also names the stations that are being waited for, so that the CLI can show them. */
#pragma once

#include "daemon/step/overlay/overlay.h"

/* How long a link may stay silent. It also decides how often the tree ticks. */
void heartbeat_set_timeout(struct tree *tree, uint32_t idle_timeout_ms);
/* Silence is forgiven while `slurm_job` is suspended; it is empty if there is none. */
void heartbeat_tick(struct tree *tree, const char *slurm_job);
/* For long work that keeps the loop from turning. */
void heartbeat_if_due(struct tree *tree);
void heartbeat_take(struct tree_child *child, const Step__Heartbeat *beat);
