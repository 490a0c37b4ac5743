#pragma once

#include "proto/util/error.h"

/* What the site daemon says to systemd, and gets from it. Under anything else these do nothing. */

/* How many listening sockets were passed in; they follow stderr. */
int systemd_sockets(void);
/* As sd_notify. */
void systemd_tell(const char *state);
/* Answers the watchdog from the event loop, so that a daemon which hangs is restarted. */
void systemd_start_watchdog(void);

/* rankenvd --site: one daemon for all users of a node. */

/* Reads the configuration and the site's maps as a start would, and changes nothing. */
int service_check(const char *config_path, struct error *error);
/* Serves until SIGTERM. Returns -1 if it can't start. */
int service_run(const char *config_path, struct error *error);
