/* The daemon's part in rankenv launch, up and down. */
#pragma once

#include "daemon/core/connection.h"

void launch_control(struct request *request);

/* Sets up `rankenvd --node ARGS...`, node_init included; the loop runs after it returns 0. */
int launch_node_setup(char **args, struct error *error);
