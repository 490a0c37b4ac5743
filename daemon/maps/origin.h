/* What ranks ask of the daemon that publishes their map. A launch is pinned to the version that is
 * current at its first request, so all its ranks get that one. */
#pragma once

#include "daemon/maps/store.h"

void origin_pull(struct request *request, struct published *map);
void origin_report(struct request *request, struct published *map);
void origin_await(struct request *request, struct published *map);

/* Answers a Pull. `rules` are left out if the asker has that version. */
void origin_grant(struct request *request, uint32_t have_version, struct blob *rules,
                  struct blob *site_rules, const char *outer);
