/* What the site daemon says to systemd, and gets from it. Under anything else these do nothing. */
#pragma once

/* How many listening sockets were passed in; they follow stderr. */
int systemd_sockets(void);
/* As sd_notify. */
void systemd_tell(const char *state);
/* Answers the watchdog from the event loop, so that a daemon which hangs is restarted. */
void systemd_start_watchdog(void);
