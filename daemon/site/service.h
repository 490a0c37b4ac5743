/* rankenvd --site: one daemon for all users of a node, usually run by systemd. */
#pragma once

#include "proto/util/error.h"

/* Reads the configuration and the site's maps as a start would, and changes nothing. Returns 0 or
 * -1. */
int service_check(const char *config_path, struct error *error);
/* Serves until SIGTERM, and reloads on SIGHUP. Returns 0, or -1 if it can't start. */
int service_run(const char *config_path, struct error *error);

/* Why the last reload failed, or NULL. The text is good until the next turn of the loop. */
const char *service_reload_problem(void);
