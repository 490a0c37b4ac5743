/* rankenvd --site: one daemon for all users of a node. */
#pragma once

#include "proto/util/error.h"

/* Reads the configuration and the site's maps as a start would, and changes nothing. */
int service_check(const char *config_path, struct error *error);
/* Serves until SIGTERM. Returns -1 if it can't start. */
int service_run(const char *config_path, struct error *error);
